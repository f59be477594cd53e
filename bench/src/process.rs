//! This process's settings, and the processes that it starts.

use std::process::Command;
use std::str::FromStr;

/// An environment variable's value.
pub fn setting<T: FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} cannot be {text:?}"))
    };
    std::env::var(name).map_or(default, parse)
}

/// This program, as one of the children that `main` lists.
pub fn child(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.arg("child").args(arguments);
    command
}

/// The `limbo-verify` command, which `scripts/bench` builds beside this program.
pub fn limbo_verify() -> Command {
    let beside = std::env::current_exe()
        .unwrap()
        .with_file_name("limbo-verify");
    let mut command = Command::new(setting("COMMAND", beside));
    command
        .env_clear()
        .env("PATH", setting("PATH", String::new()));
    command
}

/// A number from a process's `/proc/<pid>/status`, such as `VmRSS`, in bytes.
pub fn memory_of(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    let kibibytes: f64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
    kibibytes * 1024.0
}
