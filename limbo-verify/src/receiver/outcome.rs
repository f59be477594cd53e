use bytes::Bytes;

use crate::Refusal;

/// What became of a delivery, and with that the answer to give the sender.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "the sender must be told, or the event may be lost"]
#[non_exhaustive]
pub enum Outcome {
    /// The handler ran and succeeded.
    Handled,
    /// The event is now in the inbox.
    Stored,
    /// The event was handled or stored before.
    Duplicate,
    /// A genuine challenge, with the value to echo and the form to echo it in.
    Challenge(String, ChallengeReply),
    /// Not acknowledged, so the vendor will try again.
    Refused(Refusal),
}

/// How a challenge is echoed. LimAI does not document which form it expects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChallengeReply {
    /// The bare value, as `text/plain`.
    #[default]
    Text,
    /// `{"challenge":"<value>"}`.
    Json,
}

impl Outcome {
    /// Whether the sender may forget the event. A queue consumer acknowledges its message on this.
    pub fn is_acknowledged(&self) -> bool {
        !matches!(self, Self::Refused(_))
    }

    /// Its name in logs and metrics: `handled`, `stored`, `duplicate`, `challenge`, or the
    /// refusal's [code](Refusal::code).
    pub fn code(&self) -> &'static str {
        match self {
            Self::Handled => "handled",
            Self::Stored => "stored",
            Self::Duplicate => "duplicate",
            Self::Challenge(..) => "challenge",
            Self::Refused(refusal) => refusal.code(),
        }
    }

    /// The answer's HTTP status.
    pub fn status(&self) -> u16 {
        match self {
            Self::Refused(refusal) => refusal.status(),
            _ => 200,
        }
    }

    /// The answer's headers, as lower-case names and their values.
    pub fn headers(&self) -> &'static [(&'static str, &'static str)] {
        const JSON: (&str, &str) = ("content-type", "application/json");
        const TEXT: (&str, &str) = ("content-type", "text/plain; charset=utf-8");
        const NOSNIFF: (&str, &str) = ("x-content-type-options", "nosniff");
        match self {
            Self::Challenge(_, ChallengeReply::Text) => &[TEXT, NOSNIFF],
            Self::Challenge(_, ChallengeReply::Json) => &[JSON, NOSNIFF],
            Self::Refused(refusal) if refusal.status() == 503 => &[JSON, ("retry-after", "10")],
            Self::Refused(_) => &[JSON],
            _ => &[],
        }
    }

    /// The answer's body. A refusal's is `{"error":"<code>"}` and no more.
    pub fn body(&self) -> Bytes {
        let json = |name: &str, value: &str| serde_json::json!({ name: value }).to_string().into();
        match self {
            Self::Challenge(value, ChallengeReply::Text) => value.clone().into(),
            Self::Challenge(value, ChallengeReply::Json) => json("challenge", value),
            Self::Refused(refusal) => json("error", refusal.code()),
            _ => Bytes::new(),
        }
    }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}
