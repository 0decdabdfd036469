//! The `kernwright` command, as a function. docs/cli.md is its manual.
//!
//! ```
//! let line = "kernwright qr --random 2x8x8 --check --backend cpu";
//! assert_eq!(kernwright_cli::run(line.split(' ').map(Into::into)), 0);
//! ```

mod batches;
mod bench;
mod cache;
mod dequantize;
mod devices;
mod eigh;
mod experts;
mod extents;
mod heats;
mod input;
mod lstsq;
mod matmul;
mod memory;
mod meter;
mod numbers;
mod output;
mod qr;
mod quantization;
mod quantize;
mod reflect;
mod report;
mod session;
mod shapes;
mod signals;
mod solve;
mod systems;
mod trial;
mod tune;
mod verify;
mod warm;
mod weights;

use std::ffi::OsString;

use clap::{Parser, Subcommand};
#[doc(hidden)]
pub use memory::Allocator;
use session::{Session, Usage};

/// Batched QR, symmetric eigenproblems and 4-bit products on GPUs.
#[derive(Parser)]
#[command(name = "kernwright", bin_name = "kernwright", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    session: Session,
}

#[derive(Subcommand)]
enum Command {
    /// List the devices of every backend, or why it has none
    Devices,
    /// Factor a matrix, or a batch of them
    Qr(qr::Arguments),
    /// Solve least-squares problems, or wide systems
    Lstsq(lstsq::Arguments),
    /// Solve triangular systems
    Solve(solve::Arguments),
    /// Form Q from `h` and `tau`
    Orgqr(reflect::Orgqr),
    /// Multiply by the Q of `h` and `tau`
    Ormqr(reflect::Ormqr),
    /// Find the eigenvalues and eigenvectors of symmetric matrices
    Eigh(eigh::Arguments),
    /// Quantise a tensor or a whole checkpoint to MXFP4 or NVFP4
    Quantize(quantize::Arguments),
    /// Decode a 4-bit tensor
    Dequantize(dequantize::Arguments),
    /// Multiply A by the transpose of 4-bit weights
    Matmul(matmul::Arguments),
    /// Multiply groups of rows by their own experts' 4-bit weights
    Grouped(experts::Grouped),
    /// Run a routed layer of 4-bit experts
    Experts(experts::Layer),
    /// Time the kernels
    #[command(subcommand)]
    Bench(bench::Command),
    /// Measure the candidates for some shapes, and keep the winners
    Tune(tune::Arguments),
    /// Compile the kernels for some shapes into the cache, ahead of their first use
    Warm(warm::Arguments),
    /// Show, merge and prune tuning caches
    #[command(subcommand)]
    Cache(cache::Command),
    /// Run the conformance suite on this machine's devices
    Verify(verify::Arguments),
    /// Verify, tune and time a GPU, beside published figures, and write it all to one file
    Report(report::Arguments),
}

/// Runs the command line `arguments`, whose first is the program's name, and returns the exit status:
/// 0 if it was done, 1 if it failed or a check fell short, and 2 for wrong usage.
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    run_as(std::env::current_exe().into_iter().map(Into::into).collect(), arguments)
}

/// As [`run`], inside another program. `program` is the executable and arguments that start the command
/// again, which `verify` and `tune` do to try unproven kernels.
#[doc(hidden)]
pub fn run_as(program: Vec<OsString>, arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let Cli { command, mut session } = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(error) => {
            let is_lost = error.print().is_err_and(|error| session::is_loss(&error));
            return if error.use_stderr() { 2 } else { is_lost.into() };
        }
    };
    session.program = program;
    session::show_warnings();
    // The suite asks for too much memory on purpose, and may run within a program that has its own signals.
    let _guard = (!matches!(command, Command::Verify(_) | Command::Devices)).then(|| {
        signals::guard_outputs();
        memory::Guard::new()
    });
    let outcome = match command {
        Command::Devices => devices::run(&session),
        Command::Qr(arguments) => arguments.run(&session),
        Command::Lstsq(arguments) => arguments.run(&session),
        Command::Solve(arguments) => arguments.run(&session),
        Command::Orgqr(arguments) => arguments.run(&session),
        Command::Ormqr(arguments) => arguments.run(&session),
        Command::Eigh(arguments) => arguments.run(&session),
        Command::Quantize(arguments) => arguments.run(&session),
        Command::Dequantize(arguments) => arguments.run(&session),
        Command::Matmul(arguments) => arguments.run(&session),
        Command::Grouped(arguments) => arguments.run(&session),
        Command::Experts(arguments) => arguments.run(&session),
        Command::Bench(command) => command.run(&session),
        Command::Tune(arguments) => arguments.run(&session),
        Command::Warm(arguments) => arguments.run(&session),
        Command::Cache(command) => command.run(&session),
        Command::Verify(arguments) => arguments.run(&session),
        Command::Report(arguments) => arguments.run(&session),
    };
    let Err(error) = outcome.and_then(|()| session.expect_printed()) else { return 0 };
    session::complain(format_args!("error: {error:#}"));
    if error.is::<Usage>() { 2 } else { 1 }
}
