//! `limbo-verify verify` beside a Node script, from the start of each process to its end.

use std::process::Command;
use std::time::Instant;

use limbo_verify::{Limbo, Secret};

use crate::Result;
use crate::bodies::{SECRET, SIZES, varied};
use crate::process::limbo_verify;
use crate::report::Report;
use crate::rounds::median;

const ROUNDS: usize = 7;
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/verify.js");

pub fn verify(report: &mut Report) -> Result {
    let file = tempfile::NamedTempFile::new()?;
    for (verdict, secret, status) in [("genuine", SECRET, 0), ("forged", "another", 1)] {
        for (size, bytes) in SIZES {
            let signed = varied::<Limbo>(bytes).sign(&Secret::new(secret)?);
            std::fs::write(&file, signed.body())?;
            let (mut ours, mut node) = (limbo_verify(), Command::new("node"));
            ours.args(["verify", "limbo", "--signature"]);
            node.arg(SCRIPT);

            let mut sides = [ours, node].map(|mut side| {
                side.arg(signed.signature()).arg(file.path());
                side.env("LIMBO_WEBHOOK_SECRET", SECRET);
                (side, Vec::new())
            });
            for _ in 0..ROUNDS {
                for (side, times) in &mut sides {
                    times.push(milliseconds(side, status)?);
                }
            }
            let [ours, node] = sides.map(|(_, times)| median(times));
            let work = format!("`verify` over a Node script, {verdict}, {size}");
            let detail = format!("{ours:.1} ms against {node:.1} ms");
            match status {
                0 => report.at_most(&work, ours / node, 0.5, &detail),
                // Not the same work: only the command goes on to diagnose the refusal.
                _ => report.figure(
                    &work,
                    ours / node,
                    &format!("{detail}, which gives no hints"),
                ),
            }
        }
    }
    Ok(())
}

fn milliseconds(command: &mut Command, status: i32) -> Result<f64> {
    let started = Instant::now();
    let output = command.output();
    let elapsed = started.elapsed();
    let program = command.get_program();
    let output = output.map_err(|error| format!("cannot run {program:?}: {error}"))?;
    if output.status.code() != Some(status) || output.stdout.is_empty() {
        return Err(format!("{program:?} gave the wrong verdict: {}", output.status).into());
    }
    Ok(elapsed.as_secs_f64() * 1e3)
}
