//! The stores and the inbox, beside the plain way to do the same work on the same server.
//!
//! ```sh
//! scripts/with-servers cargo run --release -p bench-stores [-- ids|inbox|growth]
//! ```

mod databases;
mod growth;
mod ids;
mod inbox;
mod load;

use std::process::ExitCode;

use bench_report::Report;

#[tokio::main]
async fn main() -> ExitCode {
    let only = std::env::args().nth(1);
    let wanted = |part| only.as_deref().is_none_or(|only| only == part);
    let mut report = Report::default();
    if wanted("ids") {
        ids::run(&mut report).await;
    }
    if wanted("inbox") {
        inbox::run(&mut report).await;
    }
    if wanted("growth") {
        growth::run(&mut report).await;
    }
    report.finish()
}
