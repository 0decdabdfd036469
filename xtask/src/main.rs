//! The workspace's chores: `cargo xtask`.

mod install;
mod test_all;

use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

const USAGE: &str = "usage: cargo xtask test-all-backends [--install]

Runs every test, with the conformance suite on each backend that this machine has.
  --install  First fetch what a machine with no GPU lacks: lavapipe, a C++ compiler and NVRTC.
             With this, or with CI set, it is a failure if one of those is missing.";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test-all-backends"] => test_all::run(std::env::var_os("CI").is_some()),
        ["test-all-backends", "--install"] => install::run().and_then(|()| test_all::run(true)),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Runs `command`, and fails if it does.
fn execute(command: &mut Command) -> Result<()> {
    eprintln!("$ {command:?}");
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed ({status})", command.get_program());
    Ok(())
}
