//! The rows that need no socket.

mod decode;
mod memory;
mod peer;
mod verify;

fn main() -> std::process::ExitCode {
    let mut report = bench_report::Report::default();
    // First, while the allocator has no freed memory to hide the store's size in.
    memory::rows(&mut report);
    verify::rows(&mut report);
    decode::rows(&mut report);
    report.finish()
}
