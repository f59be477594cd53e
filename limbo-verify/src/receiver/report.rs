//! The log event and metrics of a delivery. Outside text goes only in fields, which subscribers
//! escape, and never in a message or a label.

use super::outcome::Outcome;
use super::raw_event::RawEvent;

/// What the gate found. An event that came in trusted has none.
#[derive(Clone, Debug)]
pub(super) struct Checked {
    pub(super) key: usize,
    pub(super) age: i64,
    /// How the body differs from what its provider documents, where it was let in all the same.
    pub(super) oddity: Option<Box<str>>,
}

#[derive(Default)]
pub(super) struct Report<'a> {
    pub(super) event: Option<&'a RawEvent>,
    pub(super) checked: Option<Checked>,
    /// Something for the operator that the outcome does not say.
    pub(super) note: Option<&'a str>,
}

impl Report<'_> {
    /// Records the outcome, and passes it on.
    pub(super) fn of(self, provider: &'static str, outcome: Outcome) -> Outcome {
        let error = match &outcome {
            Outcome::Refused(refusal) => Some(refusal),
            _ => None,
        };
        let checked = self.checked.as_ref();
        let note = self.note.or_else(|| checked?.oddity.as_deref());
        macro_rules! log {
            ($level:ident) => {
                tracing::$level!(
                    target: "limbo_verify",
                    provider,
                    id = self.event.map(|event| event.id.as_str()),
                    "type" = self.event.map(|event| &*event.kind),
                    tenant = self.event.and_then(|event| event.tenant.as_deref()),
                    outcome = outcome.code(),
                    key = checked.map(|checked| checked.key),
                    age = checked.map(|checked| checked.age),
                    error = error.map(ToString::to_string),
                    note,
                    "delivery"
                )
            };
        }
        match outcome.status() {
            200 if note.is_none() => log!(info),
            500 => log!(error),
            _ => log!(warn),
        }

        #[cfg(feature = "metrics")]
        {
            let labels = [("provider", provider), ("outcome", outcome.code())];
            metrics::counter!("limbo_verify_deliveries_total", &labels).increment(1);
            if let Some(Checked { key, age, .. }) = self.checked {
                let labels = [("provider", provider.into()), ("key", key.to_string())];
                metrics::counter!("limbo_verify_key_matches_total", &labels).increment(1);
                if self.event.is_some() {
                    metrics::histogram!("limbo_verify_delivery_age_seconds", "provider" => provider)
                        .record(age as f64);
                }
            }
        }
        outcome
    }
}

#[inline]
pub(super) fn report(
    event: &RawEvent,
    checked: Option<Checked>,
    note: Option<&str>,
    outcome: Outcome,
) -> Outcome {
    let report = Report {
        event: Some(event),
        checked,
        note,
    };
    report.of(event.provider, outcome)
}
