//! Reading a body, and the time that a command takes as now.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use limbo_verify::Timestamp;

use crate::failure::Failure;
use crate::output::say;

/// The receiver's default limit, so that the command and a server agree.
pub(crate) const MAX_BODY: usize = 2 * 1024 * 1024;

/// The exact bytes of the file, or of stdin for none or `-`. `None` if they pass [`MAX_BODY`].
pub(crate) fn read(path: Option<&Path>) -> Result<Option<Vec<u8>>, Failure> {
    let mut body = Vec::new();
    let mut fill = |source: &mut dyn Read| source.take(MAX_BODY as u64 + 1).read_to_end(&mut body);
    match path.filter(|path| path.as_os_str() != "-") {
        Some(path) => File::open(path)
            .and_then(|mut file| fill(&mut file))
            .map_err(|error| Failure::setup(format_args!("cannot read {path:?}: {error}"))),
        None => {
            if io::stdin().is_terminal() {
                say("Reading the body from the terminal; end it with Ctrl-D.");
            }
            fill(&mut io::stdin().lock())
                .map_err(|error| Failure::setup(format_args!("cannot read stdin: {error}")))
        }
    }?;
    Ok((body.len() <= MAX_BODY).then_some(body))
}

/// As [`read`], for a body that we are to sign.
pub(crate) fn read_to_sign(path: Option<&Path>) -> Result<Vec<u8>, Failure> {
    let body = read(path)?.ok_or_else(|| Failure::setup(too_large()))?;
    if let Some(fault) = encoding_fault(&body) {
        say(format_args!(
            "warning: signed as it is, but a receiver will refuse it, since {fault}"
        ));
    }
    Ok(body)
}

pub(crate) fn too_large() -> String {
    format!("the body is over the limit of {MAX_BODY} bytes")
}

/// What an editor or a shell did to a JSON file, if that is why it no longer reads as JSON.
pub(crate) fn encoding_fault(body: &[u8]) -> Option<&'static str> {
    match body {
        [0xef, 0xbb, 0xbf, ..] => {
            Some("the body starts with a byte-order mark: save it as UTF-8 without one")
        }
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=0x7f, 0, ..] | [0, 1..=0x7f, ..] => {
            Some("the body is in UTF-16: save it as UTF-8")
        }
        _ if str::from_utf8(body).is_err() => Some("the body is not UTF-8: save it as UTF-8"),
        _ => None,
    }
}

/// Parses the value of `--now`.
pub(crate) fn unix_time(text: &str) -> Result<Timestamp, String> {
    let seconds = text.trim().parse().ok().filter(|&seconds| seconds >= 0);
    seconds
        .and_then(|seconds| Timestamp::from_second(seconds).ok())
        .ok_or_else(|| "expected whole seconds (not milliseconds) since 1970".into())
}
