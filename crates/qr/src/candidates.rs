//! The ways to run a factorisation.

use std::fmt;

use gpu_core::Capabilities;

use crate::families::FAMILIES;
use crate::families::planner::Request;
use crate::{Accuracy, Problem};

/// One way to run a factorisation. Its name is its `Display` form, and may change between releases.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Candidate(pub(crate) usize);

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&FAMILIES.get(self.0).to_string())
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Candidate({self})")
    }
}

impl Candidate {
    /// Whether a device with `caps` can run it on `problem`, to within the bound of `accuracy`.
    #[doc(hidden)]
    pub fn fits(self, problem: &Problem, accuracy: Accuracy, caps: &Capabilities) -> bool {
        FAMILIES.get(self.0).fits(&Request::new(problem, accuracy), caps)
    }
}

/// The distinct candidates worth trying for `problem` on a device with `caps`, best guess first.
pub fn candidates(problem: &Problem, accuracy: Accuracy, caps: &Capabilities) -> Vec<Candidate> {
    FAMILIES.ranked(&Request::new(problem, accuracy), caps).into_iter().map(Candidate).collect()
}
