//! How an attempt is shown.

use limbo_verify::Timestamp;
use limbo_verify_sender::Attempt;
use serde::Serialize;

/// How much of an answer's body is printed, in bytes.
const MAX_ANSWER: usize = 1024;

/// What came of an attempt, in a few words.
pub(crate) fn describe(attempt: &Attempt) -> String {
    match (&attempt.answer, attempt.error_code()) {
        (Err(failure), _) => failure.to_string(),
        (Ok(answer), Some(code)) => format!("answered {} {code:.60}", answer.status),
        (Ok(answer), None) => format!("answered {}", answer.status),
    }
}

#[derive(Serialize)]
pub(crate) struct Line<'a> {
    ok: bool,
    provider: &'a str,
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    ms: u64,
    answer: String,
    #[serde(flatten)]
    when: When,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum When {
    /// Among the attempts of one `send`, counted from 1.
    InTurn { attempt: usize, waited_secs: u64 },
    /// On the sandbox's clock.
    OnClock { at: Timestamp },
}

impl<'a> Line<'a> {
    pub(crate) fn new(
        provider: &'a str,
        id: &'a str,
        kind: &'a str,
        attempt: &Attempt,
        when: When,
    ) -> Self {
        let body = attempt.answer.as_ref().map_or(&[][..], |it| &it.body);
        let failure = attempt.answer.as_ref().err().map(ToString::to_string);
        Self {
            ok: attempt.is_acknowledged(),
            provider,
            id,
            kind,
            status: attempt.status(),
            error: failure.or_else(|| attempt.error_code()),
            ms: attempt.elapsed.as_millis().try_into().unwrap_or(u64::MAX),
            answer: String::from_utf8_lossy(&body[..body.len().min(MAX_ANSWER)]).into_owned(),
            when,
        }
    }
}
