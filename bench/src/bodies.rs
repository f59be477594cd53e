//! The secret, and generated bodies.

use limbo_verify::Secret;
use limbo_verify_sender::{Sample, Vendor};
use serde_json::{Value, json};

/// A secret as long as Limbo's.
pub const SECRET: &str = "whsec_5b1f0e9c7a3d42868e6b2c0f4a9d7e135b1f0e9c7a3d42868e6b2c0f4a9d7e13";

/// [`SECRET`], keyed.
pub fn secret() -> Secret {
    Secret::new(SECRET).unwrap()
}

/// Grows a sample to about `size` bytes with an added field of random records.
pub fn grown<P: Vendor>(sample: Sample<P>, size: usize) -> Sample<P> {
    with_records(sample, size, || {
        let name: String = (0..fastrand::usize(3..40))
            .map(|_| fastrand::alphanumeric())
            .collect();
        json!({ "id": fastrand::u32(..), "name": name, "ok": fastrand::bool(), "note": null })
    })
}

/// The name and bytes of each size of [`varied`] body that the tools are given.
pub const SIZES: [(&str, usize); 3] = [("typical", 0), ("ten times", 2_750), ("1 MiB", 1 << 20)];

/// A sample with numbers, URLs and text that is not ASCII, so that every style of JSON writes it
/// differently.
pub fn varied<P: Vendor>(size: usize) -> Sample<P> {
    with_records(Sample::new(P::EVENT_TYPES[0]), size, || {
        json!({
            "plays": fastrand::u32(100_000..1_000_000),
            "title": format!("Été & côte {:06x}", fastrand::u32(..1 << 24)),
            "url": format!("https://media.example/t/{:016x}", fastrand::u64(..)),
        })
    })
}

fn with_records<P: Vendor>(sample: Sample<P>, size: usize, record: fn() -> Value) -> Sample<P> {
    let (mut records, mut length) = (Vec::new(), sample.body().len());
    if length >= size {
        return sample;
    }
    while length < size {
        let record = record();
        length += record.to_string().len() + 1;
        records.push(record);
    }
    sample.set("data.added", Value::Array(records)).unwrap()
}
