//! The stores and the inbox, against real databases and as real processes.
//!
//! `scripts/test -p suite-stores` runs them all. With `FULL_SIZE=1` the runs with processes take
//! their full size, and with `--nocapture` they print their figures.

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

mod admin;
mod conformance;
mod db;
mod events;
#[cfg(unix)]
mod example;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(unix)]
mod fleet;
mod inbox;
#[cfg(target_os = "linux")]
mod outages;
#[cfg(unix)]
mod processes;
#[cfg(target_os = "linux")]
mod redis;
#[cfg(target_os = "linux")]
mod server;
mod setup;
mod sharing;
mod transactions;
#[cfg(unix)]
mod urls;
mod worker;

fn full_size() -> bool {
    std::env::var_os("FULL_SIZE").is_some()
}

/// Fails a test that would otherwise wait for ever.
async fn in_time(test: impl Future<Output = ()>) {
    let limit = std::time::Duration::from_secs(if full_size() { 1800 } else { 300 });
    let test = tokio::time::timeout(limit, Box::pin(test));
    test.await.expect("the test did not end");
}
