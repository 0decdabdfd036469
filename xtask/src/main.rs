//! The workspace's chores: `cargo xtask`.

mod install;
mod one_backend;
mod package;
mod test_all;
mod try_packages;

use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};

const USAGE: &str = "usage: cargo xtask COMMAND

test-all-backends [--install] [--backend cuda|hip|wgpu|cpu] [--require-gpu]
    Runs every test, with the conformance suite on each backend that this machine has.
    --install first fetches what a machine with no GPU lacks: lavapipe, g++, clang 22 and NVRTC.
    With that, or with CI set, it is a failure if one of those is missing.
    --backend builds that backend and no other, and runs its own tests and the suite on it.
    --require-gpu fails unless the suite ran on a real GPU.

install
    Only fetches what --install does.

kernels --out DIR
    Writes each kernel's cubin and PTX, or code object and assembly, for every target, with a table
    of registers, spills and shared memory. It needs NVRTC and clang 22, but no GPU.

measure --out FILE
    Times the likely MXFP4 candidates on an NVIDIA GPU, for up to ten minutes. Keep the file in
    tests/measurements.

refit
    Fits the rates of the MXFP4 estimates to the files in tests/measurements, and rewrites rates.tsv.

headers
    Writes the header of each kernel's constants and arguments, from its declaration, for editors.

package [--debug]
    Builds every crate's package and the wheel into target/package. --debug skips the wheel's release build.

try-packages
    From outside the checkout, uses those crates, each backend feature alone, old and new nvccs, and a
    snapshot of the working tree by git URL. It needs a wgpu device.";

const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// What `measure` draws its shapes from, and the most time that it takes.
const MEASURING_SEED: &str = "1";
const MEASURING_SECONDS: &str = "600";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let outcome = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test-all-backends", ref options @ ..] => match Testing::parse(options) {
            Some(testing) => testing.run(),
            None => return usage(),
        },
        ["install"] => install::run(),
        ["kernels", "--out", out] => execute(tool("kernels").arg(out)),
        ["measure", "--out", out] => {
            execute(tool("estimates").args(["measure", out, MEASURING_SEED, MEASURING_SECONDS]))
        }
        ["refit"] => execute(tool("estimates").arg("refit").arg(root())),
        ["headers"] => execute(&mut tool("headers")),
        ["package"] => package::run(false),
        ["package", "--debug"] => package::run(true),
        ["try-packages"] => try_packages::run(),
        _ => return usage(),
    };
    outcome
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn usage() -> ExitCode {
    eprintln!("{USAGE}");
    ExitCode::from(2)
}

/// The options of `test-all-backends`.
#[derive(Default)]
struct Testing<'a> {
    install: bool,
    backend: Option<&'a str>,
    require_gpu: bool,
}

impl<'a> Testing<'a> {
    fn parse(options: &[&'a str]) -> Option<Self> {
        let (mut testing, mut options) = (Self::default(), options.iter().copied());
        while let Some(option) = options.next() {
            match option {
                "--install" => testing.install = true,
                "--require-gpu" => testing.require_gpu = true,
                "--backend" => {
                    testing.backend = Some(options.next().filter(|name| one_backend::NAMES.contains(name))?)
                }
                _ => return None,
            }
        }
        Some(testing)
    }

    fn run(self) -> Result<()> {
        if self.install {
            install::run()?;
        }
        let strict = self.install || std::env::var_os("CI").is_some();
        let Ran { on_gpu } = self.backend.map_or_else(|| test_all::run(strict), one_backend::run)?;
        ensure!(on_gpu || !self.require_gpu, "no case ran on a real GPU, and --require-gpu was given");
        Ok(())
    }
}

/// Tests that have passed.
struct Ran {
    on_gpu: bool,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// One of the programs in `tests/src/bin`, about to be given its arguments.
fn tool(name: &str) -> Command {
    let mut command = cargo();
    command.args(["run", "--quiet", "--package=kernwright-tests", "--bin", name, "--"]);
    command
}

/// Runs `command`, and fails if it does.
fn execute(command: &mut Command) -> Result<()> {
    eprintln!("$ {command:?}");
    let status = command.status().with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(status.success(), "{:?} failed ({status})", command.get_program());
    Ok(())
}
