//! Shows how far the conformance suite has come.

use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use kernwright_conformance::Progress;

/// The time between lines, where there is no terminal to draw a bar on.
const PERIOD: Duration = Duration::from_secs(5);

/// A bar on standard error, or else a line there as each stage starts and every few seconds after.
pub(crate) struct Meter {
    bar: ProgressBar,
    last_line: Instant,
}

impl Meter {
    /// One for the run called `title`.
    pub(crate) fn new(title: String) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos} of {len} {prefix}, {elapsed}");
        let bar = ProgressBar::new(0).with_style(style.expect("the template is valid")).with_message(title);
        Self { bar, last_line: Instant::now() }
    }

    pub(crate) fn follow(&mut self, progress: Progress<'_>) {
        match progress {
            Progress::Compiling { done, total } => self.show("kernels compiled", done as u64, total as u64),
            Progress::Starting { cases } => self.show("cases", 0, cases as u64),
            Progress::Ended { .. } => {
                self.show("cases", self.bar.position() + 1, self.bar.length().unwrap_or(0))
            }
            _ => {}
        }
    }

    /// Takes the bar away while `print` runs.
    pub(crate) fn suspend(&self, print: impl FnOnce()) {
        self.bar.suspend(print);
    }

    fn show(&mut self, counted: &'static str, done: u64, total: u64) {
        let is_new = self.bar.prefix() != counted;
        self.bar.set_prefix(counted);
        self.bar.set_length(total);
        self.bar.set_position(done);
        if self.bar.is_hidden() && total > 0 && (is_new || self.last_line.elapsed() >= PERIOD) {
            self.last_line = Instant::now();
            let (title, seconds) = (self.bar.message(), self.bar.elapsed().as_secs());
            // A reader that has gone is no reason to abandon the work.
            let _ = writeln!(std::io::stderr(), "{title}: {done} of {total} {counted}, {seconds} s");
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
