//! `bench GROUP [WORD...]` prints a group's rows, or those whose names hold every word.
//! `scripts/bench` builds it, starts the servers, and lists the groups and settings.

#![cfg_attr(not(feature = "peers"), allow(dead_code))]

mod bodies;
mod catch_up;
mod databases;
#[cfg(feature = "peers")]
mod http;
mod inbox;
mod micro;
mod process;
mod report;
#[cfg(feature = "peers")]
mod rivals;
mod rounds;
mod stores;
mod tools;

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::report::Report;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result {
    install_subscriber();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let (group, words) = arguments.split_first().ok_or("name a group")?;
    let report = &mut Report::of_rows_with(words);
    match *group {
        "child" => return child(words),
        "memory" => micro::memory::rows(report),
        #[cfg(feature = "peers")]
        "verify" => micro::verify::rows(report),
        #[cfg(feature = "peers")]
        "decode" => micro::decode::rows(report),
        #[cfg(feature = "peers")]
        "http" => http::rows(report),
        #[cfg(feature = "peers")]
        "soak" => http::soak(report),
        "ids" => block_on(stores::ids::rows(report)),
        "growth" => block_on(stores::growth::rows(report)),
        "rivals" => block_on(inbox::against_rivals::rows(report)),
        "workers" => block_on(inbox::workers::rows(report)),
        "records" => block_on(inbox::records::rows(report)),
        "history" => block_on(inbox::history::rows(report))?,
        "listen" => block_on(tools::listen::rows(report))?,
        "tools" => tools::rows(report)?,
        "catch-up" => block_on(catch_up::rows(report))?,
        _ => return Err(format!("there is no group {group:?}").into()),
    }
    report.finish()
}

/// The processes that some groups start.
fn child(arguments: &[&str]) -> Result {
    match *arguments {
        #[cfg(feature = "peers")]
        ["serve", framework] => http::serve(framework),
        ["work", url, work] => block_on(inbox::workers::work(url, work)),
        ["catch-up", url, endpoint, to] => block_on(catch_up::catch_up(url, endpoint, to)),
        _ => Err("no such child".into()),
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

/// Every side's lines are formatted, at INFO as in a service. Only warnings are shown.
fn install_subscriber() {
    let level = process::setting("LOG", LevelFilter::INFO);
    if level != LevelFilter::OFF {
        let targets = Targets::new()
            .with_default(level)
            .with_target("sqlx", LevelFilter::ERROR);
        let output = std::io::stderr.with_max_level(LevelFilter::WARN.into_level().unwrap());
        let lines = tracing_subscriber::fmt::layer().with_writer(output);
        tracing_subscriber::registry()
            .with(targets)
            .with(lines)
            .init();
    }
}
