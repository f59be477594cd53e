//! Generated events of three sizes.

use limbo_verify_sender::{Sample, Vendor};
use serde_json::json;

use crate::Result;

/// Each size's name, and about how many bytes it adds to a sample.
pub(crate) const SIZES: [(&str, usize); 3] =
    [("typical", 0), ("ten times", 2_500), ("1 MiB", 1 << 20)];

/// A sample with rows of numbers, URLs and text that is not ASCII, so that every style of JSON
/// writes it differently.
pub(crate) fn sample<P: Vendor>(added: usize) -> Result<Sample<P>> {
    let sample = Sample::new(P::EVENT_TYPES[0]);
    if added == 0 {
        return Ok(sample);
    }
    let mut rng = fastrand::Rng::with_seed(11);
    let mut row = || {
        json!({
            "plays": rng.u32(100_000..1_000_000),
            "title": format!("Été & côte {:06x}", rng.u32(..1 << 24)),
            "url": format!("https://media.example/t/{:016x}", rng.u64(..)),
        })
    };
    let rows = added / (row().to_string().len() + 1);
    Ok(sample.set("data.rows", (0..rows).map(|_| row()).collect::<Vec<_>>())?)
}
