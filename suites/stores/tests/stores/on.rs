//! One test for each backend.

/// Makes a module of tests from each `async fn(Db)`, one test for each backend.
macro_rules! on {
    (sql: $($test:ident),+ $(,)?) => { $(on!(@module $test: postgres);)+ };
    (postgres: $($test:ident),+ $(,)?) => { $(mod $test { on!(@server $test: postgres); })+ };
    (all: $($test:ident),+ $(,)?) => { $(on!(@module $test: postgres redis);)+ };
    (@module $test:ident: $($server:ident)+) => {
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                crate::in_time(async { super::$test(crate::db::Db::sqlite().await).await }).await;
            }
            $(on!(@server $test: $server);)+
        }
    };
    (@server $test:ident: $server:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        #[ignore = "needs a server: run scripts/test"]
        async fn $server() {
            crate::in_time(async { super::$test(crate::db::Db::$server().await).await }).await;
        }
    };
}

pub(crate) fn full_size() -> bool {
    std::env::var_os("FULL_SIZE").is_some()
}

/// Fails a test that would otherwise wait for ever.
pub(crate) async fn in_time(test: impl Future<Output = ()>) {
    let limit = std::time::Duration::from_secs(if full_size() { 1800 } else { 300 });
    let test = tokio::time::timeout(limit, Box::pin(test));
    test.await.expect("the test did not end");
}
