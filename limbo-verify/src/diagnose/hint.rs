//! The causes, and what is said about each.

use std::fmt;

/// One proved cause of a refusal, and what to change. It displays as `<code>: <advice>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hint {
    /// What happened.
    pub cause: Cause,
    /// Which way it happened and what to change, for a person. The wording is not stable.
    pub advice: &'static str,
}

/// A usual accident between a sender and a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// A newline, or other white space, was added to the body's end or lost from it.
    TrailingNewline,
    /// The body's line ends were converted.
    LineEndings,
    /// A byte-order mark was added or lost, or the body was saved as UTF-16 with one.
    ByteOrderMark,
    /// The JSON was parsed and written again, with other spacing or escapes.
    ReformattedJson,
    /// One side has `whsec_` before the secret and the other has not.
    SecretPrefix,
    /// One side decodes the secret from hex and the other uses it as text.
    SecretHexDecoded,
    /// The MAC is written in base64.
    Base64Signature,
    /// The delivery is another provider's, or is signed in another provider's way.
    OtherProvider,
    /// The signed time counts milliseconds.
    Milliseconds,
}

impl Cause {
    /// The stable code, such as `trailing_newline`.
    pub fn code(self) -> &'static str {
        match self {
            Self::TrailingNewline => "trailing_newline",
            Self::LineEndings => "line_endings",
            Self::ByteOrderMark => "byte_order_mark",
            Self::ReformattedJson => "reformatted_json",
            Self::SecretPrefix => "secret_prefix",
            Self::SecretHexDecoded => "secret_hex_decoded",
            Self::Base64Signature => "base64_signature",
            Self::OtherProvider => "other_provider",
            Self::Milliseconds => "milliseconds",
        }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.cause.code(), self.advice)
    }
}

const fn hint(cause: Cause, advice: &'static str) -> Hint {
    Hint { cause, advice }
}

pub(super) const NEWLINE_ADDED: Hint = hint(
    Cause::TrailingNewline,
    "The body gained a newline or spaces at its end, as `echo` and editors add. \
     Pass the bytes as received (in a shell, `printf %s`).",
);
pub(super) const NEWLINE_LOST: Hint = hint(
    Cause::TrailingNewline,
    "The body lost its last newline, as `$(...)`, `trim` and `curl -d` drop it. \
     Pass the bytes as received (with curl, `--data-binary`).",
);
pub(super) const SIGNED_WITH_LF: Hint = hint(
    Cause::LineEndings,
    "The body was signed with LF line ends, and they were converted. \
     Copy and read it as binary, with git's autocrlf off.",
);
pub(super) const SIGNED_WITH_CRLF: Hint = hint(
    Cause::LineEndings,
    "The body was signed with CRLF line ends, and they were converted. \
     Copy and read it as binary, with git's autocrlf off.",
);
pub(super) const MARK_ADDED: Hint = hint(
    Cause::ByteOrderMark,
    "The body gained a byte-order mark. Save it as UTF-8 without one.",
);
pub(super) const MARK_LOST: Hint = hint(
    Cause::ByteOrderMark,
    "The body was signed with a byte-order mark, which reading it as text dropped. \
     Have the sender sign and send UTF-8 without one.",
);
pub(super) const SAVED_AS_UTF16: Hint = hint(
    Cause::ByteOrderMark,
    "The body was saved as UTF-16, as PowerShell's `>` does. \
     Save it as UTF-8 without a byte-order mark.",
);
pub(super) const REFORMATTED: Hint = hint(
    Cause::ReformattedJson,
    "The JSON was parsed and written again, with other spacing or escapes. \
     Check the raw bytes, before any body parser, gateway or formatter sees them.",
);
pub(super) const SIGNED_WITH_PREFIX: Hint = hint(
    Cause::SecretPrefix,
    "The sender's secret starts with `whsec_` and this one does not. \
     Put the prefix back: it is part of the key.",
);
pub(super) const SIGNED_WITHOUT_PREFIX: Hint = hint(
    Cause::SecretPrefix,
    "The sender signed without the `whsec_` that this secret starts with. \
     Give both sides the secret exactly as the vendor shows it.",
);
pub(super) const SIGNED_WITH_DECODED: Hint = hint(
    Cause::SecretHexDecoded,
    "The sender's key is this secret decoded from hex. \
     Use the secret as text on both sides, exactly as the vendor shows it.",
);
pub(super) const SIGNED_WITH_UNDECODED: Hint = hint(
    Cause::SecretHexDecoded,
    "This secret is the sender's key decoded from hex. Use the hex digits themselves, as text.",
);
pub(super) const BASE64: Hint = hint(
    Cause::Base64Signature,
    "The MAC is written in base64. Have the sender write it as 64 hex digits.",
);
pub(super) const OTHER_SCHEME: Hint = hint(
    Cause::OtherProvider,
    "The delivery is signed in another provider's way. \
     Check it as that provider, or correct the URL or the signer.",
);
pub(super) const OTHER_ENVELOPE: Hint = hint(
    Cause::OtherProvider,
    "The body is another provider's event. \
     Check it as that provider, and give each provider its own route and secret.",
);
pub(super) const MILLISECONDS: Hint = hint(
    Cause::Milliseconds,
    "The signed time counts milliseconds. Have the sender divide it by 1000.",
);
