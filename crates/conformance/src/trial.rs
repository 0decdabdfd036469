//! The cases that decide whether unproven kernels may run.

use std::fmt;

use gpu_core::{Backend, Capabilities, MatrixUnit, Result};
use kernwright_tuning::{Heat, Proof, Space};

/// One operation's kernels for one unproven matrix unit. They may fault or hang, so a
/// [`Selection`](crate::Selection) of them belongs in a process of its own.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    space: fn() -> &'static Space,
    /// How the names of its cases start.
    prefixes: &'static [&'static str],
    pub(crate) unit: MatrixUnit,
}

impl Trial {
    /// Those that a device with `caps` needs.
    pub fn all(caps: &Capabilities) -> Vec<Self> {
        let of = |space: fn() -> &'static Space, prefixes| {
            space().unproven(caps).map(move |unit| Self { space, prefixes, unit })
        };
        // Only routines have f64, which only AMD's kernels take.
        let in_f64 = caps.has(MatrixUnit::Mfma);
        of(kernwright_qr::Tuning::space, if in_f64 { &["qr/", "routine/f64/factors/"] } else { &["qr/"] })
            .chain(of(kernwright_mxfp4::Tuning::space, &["mxfp4/matmul/", "nvfp4/matmul/"]))
            .chain(of(kernwright_mxfp4::experts::Tuning::space, &["experts/"]))
            .collect()
    }

    /// Whether the case of this `name` is one of its own.
    pub(crate) fn has(self, name: &str) -> bool {
        use MatrixUnit::{BlockScaledMma, ScaledMfma, ScaledMfmaFp8, Tcgen05};
        let reaches_unit = match (self.operation(), self.unit) {
            // A factorisation goes the default way only if none of its candidates needs the unit.
            ("qr", _) => !name.ends_with("/default"),
            ("experts", ScaledMfma | Tcgen05 | BlockScaledMma) => name.contains("/Mxfp4"),
            ("experts", ScaledMfmaFp8) => name.ends_with("/Fp8"),
            _ => true,
        };
        reaches_unit && self.prefixes.iter().any(|prefix| name.starts_with(prefix))
    }

    /// The name of its operation.
    pub fn operation(self) -> &'static str {
        (self.space)().operation()
    }

    /// Races its kernels against the tier below, wherever they are the first guess among some usual problems, and tells
    /// `observer` of each.
    #[doc(hidden)]
    pub fn heats<B: Backend>(self, backend: &B, observer: &mut dyn FnMut(Heat)) -> Result<()> {
        crate::heats::run(backend, self.operation(), self.unit, observer)
    }

    /// Where its outcome on a device with `caps` is kept.
    pub fn proof(self, caps: &Capabilities) -> Proof {
        Proof::new((self.space)(), self.unit, caps)
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.operation(), self.unit)
    }
}
