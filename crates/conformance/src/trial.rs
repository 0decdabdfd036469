//! The cases that decide whether unproven kernels may run.

use std::fmt;

use gpu_core::{Capabilities, MatrixUnit};
use kernwright_tuning::{Proof, Space};

/// One operation's kernels for one unproven matrix unit. They may fault or hang, so a
/// [`Selection`](crate::Selection) of them belongs in a process of its own.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    space: fn() -> &'static Space,
    /// How the names of its cases start.
    pub(crate) prefix: &'static str,
    pub(crate) unit: MatrixUnit,
}

impl Trial {
    /// Those that a device with `caps` needs.
    pub fn all(caps: &Capabilities) -> Vec<Self> {
        let (qr, mxfp4): (fn() -> _, fn() -> _) =
            (kernwright_qr::Tuning::space, kernwright_mxfp4::Tuning::space);
        [(qr, "qr/"), (mxfp4, "mxfp4/matmul/")]
            .into_iter()
            .flat_map(|(space, prefix)| space().unproven(caps).map(move |unit| Self { space, prefix, unit }))
            .collect()
    }

    /// The name of its operation.
    pub fn operation(self) -> &'static str {
        (self.space)().operation()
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
