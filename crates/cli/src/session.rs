//! What every command shares: the choice of device, and how results are printed.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, Write};
use std::process::Command;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kernwright::{BackendChoice, Device};
use serde_json::{Map, Value};

#[derive(clap::Args)]
#[command(next_help_heading = "Shared options")]
pub(crate) struct Session {
    /// Where to run. A backend asked for by name never falls back to another
    #[arg(long, global = true, default_value = "auto", value_parser = backend_parser())]
    // The full path keeps clap from treating this as an optional argument.
    pub(crate) backend: std::option::Option<BackendChoice>,
    /// Which of the backend's devices, as `kernwright devices` numbers them
    #[arg(long, global = true, value_name = "N")]
    pub(crate) device: Option<usize>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// What starts this command again.
    #[arg(skip)]
    pub(crate) program: Vec<OsString>,
    /// Why a line of the result could not be printed.
    #[arg(skip)]
    unprinted: OnceLock<io::Error>,
}

pub(crate) fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("it must be a positive number of seconds")
}

fn backend_parser() -> impl TypedValueParser<Value = Option<BackendChoice>> {
    PossibleValuesParser::new(["auto", "cuda", "hip", "wgpu", "cpu"]).map(|name| name.parse().ok())
}

/// Arguments that parse but make no sense together.
#[derive(Debug)]
pub(crate) struct Usage(pub(crate) String);

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

impl Session {
    /// The device that the options name, or else the one that `automatic` chooses.
    pub(crate) fn open(&self, automatic: impl FnOnce() -> Device) -> Result<Device> {
        Ok(match (self.backend, self.device) {
            (None, None) => automatic(),
            (backend, index) => {
                Device::open(backend.unwrap_or_else(|| Device::best().backend()), index.unwrap_or(0))?
            }
        })
    }

    /// This command again with these `words`, on `device` and with this process's compiler and runtime.
    pub(crate) fn child(&self, device: &Device, words: &[&str]) -> Result<Command> {
        let (program, arguments) = self.program.split_first().context("this program cannot find itself")?;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .args(words)
            .arg(format!("--backend={}", device.backend()))
            .arg(format!("--device={}", self.device.unwrap_or(0)))
            .envs(device.runtime_variables());
        Ok(command)
    }

    /// Prints a line, unless the result is to be JSON.
    pub(crate) fn say(&self, line: impl fmt::Display) {
        if !self.json {
            self.print_line(line);
        }
    }

    /// Prints `value`, if the result is to be JSON.
    pub(crate) fn say_json(&self, value: impl Into<Value>) {
        if self.json {
            self.print_line(format_args!("{:#}", value.into()));
        }
    }

    /// A failure is no reason to abandon the work, which may write a file too, so it is kept until the end.
    fn print_line(&self, line: impl fmt::Display) {
        if let Some(error) = writeln!(io::stdout(), "{line}").err().filter(is_loss) {
            self.unprinted.get_or_init(|| error);
        }
    }

    /// Fails if some of the result could not be printed.
    pub(crate) fn expect_printed(&self) -> Result<()> {
        let Some(error) = self.unprinted.get() else { return Ok(()) };
        bail!("cannot print the result: {error}")
    }
}

/// A reader that has gone, such as `head`, wanted no more. Any other failure to print loses a result.
pub(crate) fn is_loss(error: &io::Error) -> bool {
    error.kind() != io::ErrorKind::BrokenPipe
}

/// Prints a line to standard error. Nothing can be done if that fails, where `eprintln!` would panic.
pub(crate) fn complain(line: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A command's result: labelled lines, or one JSON object.
pub(crate) struct Summary<'a> {
    session: &'a Session,
    fields: Map<String, Value>,
    has_failed_check: bool,
}

impl<'a> Summary<'a> {
    pub(crate) fn new(session: &'a Session, device: &Device) -> Self {
        let mut summary = Self { session, fields: Map::new(), has_failed_check: false };
        summary.add("device", device, device.to_string());
        summary.fields.insert("backend".into(), device.backend().to_string().into());
        summary
    }

    pub(crate) fn add(&mut self, label: &str, text: impl fmt::Display, value: impl Into<Value>) {
        self.session.say(format_args!("{label:<8}{text}"));
        self.fields.insert(label.into(), value.into());
    }

    /// Runs `work` and adds its time.
    pub(crate) fn timed<T, E: Into<anyhow::Error>>(
        &mut self,
        work: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        let start = Instant::now();
        let value = work().map_err(Into::into)?;
        let time = start.elapsed();
        self.session.say(format_args!("{:<8}{time:.2?}, with any compiling, transfers and checks", "time"));
        self.fields.insert("seconds".into(), time.as_secs_f64().into());
        Ok(value)
    }

    pub(crate) fn wrote(&mut self, path: &std::path::Path) {
        self.add("output", path.display(), path.to_string_lossy());
    }

    /// Adds the outcome of `--check`, with the `errors` in words and as JSON.
    pub(crate) fn checked(&mut self, passed: bool, errors: impl fmt::Display, value: Value) {
        self.has_failed_check |= !passed;
        self.add("check", format_args!("{}: {errors}", if passed { "passed" } else { "FAILED" }), value);
    }

    /// A result that failed its check is not written.
    pub(crate) fn may_write(&self) -> bool {
        !self.has_failed_check
    }

    /// Prints any JSON, and then fails if a check did.
    pub(crate) fn finish(self) -> Result<()> {
        self.session.say_json(self.fields);
        ensure!(!self.has_failed_check, "the result is outside the error bound, and was not written");
        Ok(())
    }
}

/// Sends Kernwright's own warnings to standard error.
pub(crate) fn show_warnings() {
    struct Warnings;

    impl log::Log for Warnings {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            ["kernwright", "gpu_core"].iter().any(|own| metadata.target().starts_with(own))
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                complain(format_args!("warning: {}", record.args()));
            }
        }

        fn flush(&self) {}
    }

    // A program that embeds the command may have a logger of its own.
    if log::set_logger(&Warnings).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}
