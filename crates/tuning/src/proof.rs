//! Which unproven kernels may run.
//!
//! A kernel is *unproven* if it uses instructions that its authors have never executed on hardware. A
//! fault in it would poison the caller's context, so its matrix unit is hidden from planning until the
//! kernel has passed a trial in a process of its own, on this device and with this compiler.

use std::fs;
use std::path::PathBuf;

use gpu_core::sharing::{create_subfolder, folder_of};
use gpu_core::{Capabilities, Identity, MatrixUnit};

use crate::error::no_cache_folder;
use crate::hash::Fnv;
use crate::{Error, Heat, Space, Subject, heat, replace_file};

const PASSED: &str = "passed\n";
const FAILED: &str = "failed: ";

/// Which of an operation's [unproven](Space::with_unproven) matrix units a [`Tuner`](crate::Tuner) offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Trust {
    /// Those whose [`Proof`] has passed.
    #[default]
    Proven,
    /// None.
    Nothing,
    /// This one alone, whatever its proof says. It is for the process that holds the trial.
    Only(MatrixUnit),
}

/// The record of a trial of one operation's kernels for one matrix unit.
///
/// It is a small text file under `proofs` in [`gpu_core::cache_dir`], named for the device's capabilities,
/// the kernels' source, their candidates and their [planner](Space::with_planner), and this crate's version. Another
/// driver, compiler or release therefore needs another trial.
#[derive(Clone, Debug)]
pub struct Proof {
    path: Option<PathBuf>,
}

impl Proof {
    /// The record for the kernels of `space` that use `unit`, on a device with `caps`.
    pub fn new(space: &Space, unit: MatrixUnit, caps: &Capabilities) -> Self {
        let texts = [&caps.key_text(), space.planner, env!("CARGO_PKG_VERSION")];
        let hash = texts
            .iter()
            .fold(Fnv::START, Fnv::bytes)
            .number(space.source_hash)
            .number(space.candidates_hash)
            .0;
        let name = format!("{}-{unit}-{hash:016x}", space.operation());
        Self { path: gpu_core::cache_dir().map(|folder| folder.join("proofs").join(name)) }
    }

    /// Whether the trial passed, or why it failed. It is `None` if there is no record, or a damaged one.
    pub fn verdict(&self) -> Option<Result<(), String>> {
        match self.text()? {
            text if text.starts_with(PASSED) => Some(Ok(())),
            text => Some(Err(text.strip_prefix(FAILED)?.trim_end().into())),
        }
    }

    /// Keeps `verdict` in place of any earlier one.
    pub fn record(&self, verdict: Result<(), &str>) -> Result<(), Error> {
        self.write(&verdict.map_or_else(|reason| format!("{FAILED}{reason}\n"), |()| PASSED.into()))
    }

    /// Keeps that the trial passed, and how its kernels did in these `heats`. They are then no first guess for a problem
    /// whose nearest heat they lost.
    #[doc(hidden)]
    pub fn record_heats(&self, heats: &[Heat]) -> Result<(), Error> {
        self.write(&heats.iter().fold(PASSED.to_owned(), |text, heat| text + &heat.line()))
    }

    /// Whether its kernels lost the heat that is most like `subject`.
    pub(crate) fn lost_near(&self, subject: &Subject<'_>) -> bool {
        self.text().is_some_and(|text| heat::nearest_was_lost(text.lines(), subject))
    }

    fn text(&self) -> Option<String> {
        fs::read_to_string(self.path.as_ref()?).ok()
    }

    fn write(&self, text: &str) -> Result<(), Error> {
        let path = self.path.as_ref().ok_or_else(no_cache_folder)?;
        let folder = folder_of(path);
        create_subfolder(folder).map_err(|cause| Error::File { path: folder.into(), cause })?;
        replace_file(path, text.as_bytes())
    }
}

impl Trust {
    /// The units of a device with `caps` that the kernels of `space` must do without.
    pub(crate) fn locked(self, space: &Space, caps: &Capabilities) -> Vec<MatrixUnit> {
        let is_locked = |&unit: &MatrixUnit| match self {
            Self::Proven => Proof::new(space, unit, caps).verdict() != Some(Ok(())),
            Self::Nothing => true,
            Self::Only(only) => unit != only,
        };
        space.unproven(caps).filter(is_locked).collect()
    }
}

/// The units of a device with `caps` whose kernels should be no first guess for `subject`.
pub(crate) fn outraced(subject: &Subject<'_>, caps: &Capabilities) -> Vec<MatrixUnit> {
    subject
        .space
        .unproven(caps)
        .filter(|&unit| Proof::new(subject.space, unit, caps).lost_near(subject))
        .collect()
}

/// Why `unit` is locked, and what to do about it.
pub(crate) fn advice(space: &Space, unit: MatrixUnit, caps: &Capabilities) -> String {
    let (operation, Identity { name, driver, compiler, .. }) = (space.operation(), &caps.identity);
    let device = format!("{name} with {driver} and {compiler}");
    match Proof::new(space, unit, caps).verdict() {
        Some(Err(reason)) => format!(
            "the {unit} kernels of {operation} failed their trial on {device} ({reason}); \
             `kernwright verify` tries them again"
        ),
        _ => format!(
            "the {unit} kernels of {operation} have not been tried on {device}; \
             run `kernwright verify` once to unlock them"
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_planner_needs_another_trial() {
        let path = |edition| {
            let space = Space::new("qr", ["the same kernel"], ["a"]).with_planner(edition);
            Proof::new(&space, MatrixUnit::Mfma, &gpu_core::profiles::amd("gfx950")).path
        };
        assert_eq!(path("1"), path("1"));
        assert_ne!(path("1"), path("2"));
    }

    /// They unlock nothing in a later release, whose proofs have other names, but their form stays.
    #[test]
    fn the_proofs_that_release_0_1_0_wrote_are_understood() {
        let folder = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/cache-v1/proofs");
        let verdict =
            |unit| Proof { path: Some(folder.join(format!("qr-{unit}-fd415802192c49a8"))) }.verdict();
        assert_eq!(verdict("mfma"), Some(Ok(())));
        assert_eq!(
            verdict("tcgen05"),
            Some(Err("qr/known/exchange: it hung, and its process was stopped".into()))
        );
    }
}
