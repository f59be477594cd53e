//! Times the command, the sender and diagnosis. Takes the path of a release `limbo-verify`, and
//! needs `node` on the path.

mod bodies;
mod in_process;
mod over_http;
mod whole_process;

use std::path::Path;
use std::process::ExitCode;

use bench_report::Report;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const SECRET: &str = "whsec_6c0f2b7d914e4a58b3d1e07a5c9f8264";

fn main() -> ExitCode {
    let Some(command) = std::env::args_os().nth(1) else {
        eprintln!("usage: bench-tools PATH_OF_LIMBO_VERIFY");
        return ExitCode::from(2);
    };
    let mut report = Report::default();
    match measure(&mut report, command.as_ref()) {
        Ok(()) => report.finish(),
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn measure(report: &mut Report, command: &Path) -> Result {
    whole_process::verify(report, command)?;
    in_process::signing(report)?;
    in_process::diagnosis(report)?;
    tokio::runtime::Runtime::new()?.block_on(over_http::deliveries(report, command))
}
