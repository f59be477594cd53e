//! The command, the sender and diagnosis.

mod in_process;
pub mod listen;
mod whole_process;

use crate::Result;
use crate::report::Report;

pub fn rows(report: &mut Report) -> Result {
    whole_process::verify(report)?;
    in_process::signing(report);
    in_process::diagnosis(report)
}
