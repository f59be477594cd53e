//! The stores and the inbox, against real databases and as real processes.
//!
//! `scripts/test -p suite-stores` runs them all. With `FULL_SIZE=1` the runs with processes take
//! their full size, and with `--nocapture` they print their figures.

/// Makes a module of tests from each `async fn(Db)`, one test for each backend.
macro_rules! on {
    (sql: $($test:ident),+ $(,)?) => { $(on!(@module $test: postgres);)+ };
    (all: $($test:ident),+ $(,)?) => { $(on!(@module $test: postgres redis);)+ };
    (@module $test:ident: $($server:ident)+) => {
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test(crate::db::Db::sqlite().await).await;
            }
            $(
                #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
                #[ignore = "needs a server: run scripts/test"]
                async fn $server() {
                    super::$test(crate::db::Db::$server().await).await;
                }
            )+
        }
    };
}

mod admin;
mod conformance;
mod db;
mod events;
#[cfg(unix)]
mod example;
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
