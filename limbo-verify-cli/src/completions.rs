use clap::CommandFactory;
use clap_complete::Shell;

use crate::failure::Failure;
use crate::{Cli, output};

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify completions bash > ~/.local/share/bash-completion/completions/limbo-verify
  limbo-verify completions fish > ~/.config/fish/completions/limbo-verify.fish")]
pub(crate) struct Args {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub(crate) fn run(args: &Args) -> Result<(), Failure> {
    // The generator panics if its writer fails, so it never writes to the pipe itself.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "limbo-verify", &mut script);
    output::write(&script)
}
