//! How a command ends when it does not succeed.

use std::fmt::{self, Display};
use std::process::ExitCode;

use limbo_verify::SetupError;

use crate::log;

#[derive(Debug)]
pub(crate) enum Failure {
    /// A delivery or a call was refused or failed: status 1.
    Failed(String),
    /// Wrong usage or set-up: status 2.
    Setup(String),
    /// The reader of stdout has gone, as `head` does: status 2, and no words.
    ClosedPipe,
}

impl Failure {
    pub(crate) fn failed(why: impl Display) -> Self {
        Self::Failed(why.to_string())
    }

    pub(crate) fn setup(why: impl Display) -> Self {
        Self::Setup(why.to_string())
    }

    /// Says why in one line, and gives the exit status.
    pub(crate) fn report(self) -> ExitCode {
        if !matches!(self, Self::ClosedPipe) {
            log::fatal(&self);
        }
        ExitCode::from(match self {
            Self::Failed(_) => 1,
            Self::Setup(_) | Self::ClosedPipe => 2,
        })
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed(why) | Self::Setup(why) => why,
            Self::ClosedPipe => "stdout is closed",
        })
    }
}

impl From<SetupError> for Failure {
    fn from(error: SetupError) -> Self {
        Self::setup(error)
    }
}
