//! Tries every body, key and reading of the header, with the fewest accidents first.

use hmac::Hmac;
use sha2::Sha256;

use super::body::{self, Originals};
use super::header::{self, Reading};
use super::hint::Hint;
use super::key;
use crate::verify::signature::Signature;
use crate::{Scheme, Secret};

/// The bytes that one search may hash and write.
const BUDGET: usize = 1 << 30;
/// What a MAC costs beyond its input, in the same bytes.
const COST_OF_A_MAC: usize = 256;
/// The largest body in which three accidents at once are sought.
const SMALL_BODY: usize = 64 * 1024;

/// The MAC matches `body` once these accidents are undone.
pub(super) struct Proof {
    pub(super) hints: Vec<Hint>,
    pub(super) body: Vec<u8>,
    pub(super) time: Option<i64>,
}

pub(super) struct Search {
    readings: Vec<Reading>,
    keys: Vec<(Vec<Hint>, Hmac<Sha256>)>,
    budget: usize,
}

impl Search {
    pub(super) fn new(scheme: Scheme, secrets: &[Secret], header: &str) -> Self {
        Self {
            readings: header::readings(scheme, header),
            keys: secrets.iter().flat_map(key::forms).collect(),
            budget: BUDGET,
        }
    }

    pub(super) fn explain(&mut self, body: &[u8]) -> Option<Proof> {
        if self.readings.is_empty() {
            return None;
        }
        let most = if body.len() <= SMALL_BODY { 3 } else { 2 };
        (0..=most).find_map(|accidents| self.undo(&body::STEPS, body, accidents))
    }

    pub(super) fn is_spent(&self) -> bool {
        self.budget == 0
    }

    /// Seeks exactly so many `accidents` among `steps`, the key and the header.
    ///
    /// A step is first skipped, so that converted line ends are not named as reformatted JSON.
    fn undo(
        &mut self,
        steps: &[fn(&[u8]) -> Originals<'_>],
        body: &[u8],
        accidents: usize,
    ) -> Option<Proof> {
        let Some((step, later)) = steps.split_first().filter(|_| accidents > 0) else {
            return self.recompute(body, accidents);
        };
        if let Some(proof) = self.undo(later, body, accidents) {
            return Some(proof);
        }
        spend(&mut self.budget, body.len())?;
        for (hint, original) in step(body).filter(|(_, original)| original != body) {
            spend(&mut self.budget, original.len() / 4)?;
            if let Some(mut proof) = self.undo(later, &original, accidents - 1) {
                proof.hints.push(hint);
                return Some(proof);
            }
        }
        None
    }

    fn recompute(&mut self, body: &[u8], accidents: usize) -> Option<Proof> {
        for reading in &self.readings {
            let header = reading.header.as_bytes();
            for (key_hints, key) in &self.keys {
                if reading.hints.len() + key_hints.len() != accidents {
                    continue;
                }
                // A header is read twice, and more slowly than a body is hashed.
                spend(
                    &mut self.budget,
                    COST_OF_A_MAC + body.len() + header.len() * 4,
                )?;
                let signature = Signature::parse(reading.scheme, header).ok()?;
                if signature.matches(key, body) {
                    return Some(Proof {
                        hints: [&reading.hints[..], key_hints].concat(),
                        body: body.to_vec(),
                        time: signature.time,
                    });
                }
            }
        }
        None
    }
}

fn spend(budget: &mut usize, bytes: usize) -> Option<()> {
    *budget = budget.saturating_sub(bytes);
    (*budget > 0).then_some(())
}
