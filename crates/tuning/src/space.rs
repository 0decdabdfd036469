//! A kernel's candidates, and one problem that they compete on.

use gpu_core::{Capabilities, MatrixUnit};

use crate::hash::Fnv;

/// Every candidate that an operation has, on any device and for any shape. Make it once, and keep it.
#[derive(Clone, Debug)]
pub struct Space {
    operation: String,
    candidates: Vec<String>,
    pub(crate) shipped: &'static str,
    unproven: &'static [MatrixUnit],
    pub(crate) planner: &'static str,
    /// The id that this kernel's measurements carry.
    pub(crate) id: u64,
    pub(crate) source_hash: u64,
    pub(crate) candidates_hash: u64,
}

impl Space {
    /// Cached results are dropped when any of `sources`, or the names or order of `candidates`, changes.
    pub fn new(
        operation: &str,
        sources: impl IntoIterator<Item = impl AsRef<[u8]>>,
        candidates: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        let candidates: Vec<_> = candidates.into_iter().map(|candidate| candidate.to_string()).collect();
        Self {
            operation: operation.into(),
            shipped: "",
            unproven: &[],
            planner: "",
            id: Fnv::START.bytes(operation).0,
            source_hash: sources.into_iter().fold(Fnv::START, Fnv::bytes).0,
            candidates_hash: candidates.iter().fold(Fnv::START, Fnv::bytes).0,
            candidates,
        }
    }

    /// Adds a table of results to ship with the kernel, in lines as [`Space::shipped_line_on`] makes them.
    /// Lines that start with `#` are comments.
    #[must_use]
    pub fn with_shipped(self, table: &'static str) -> Self {
        Self { shipped: table, ..self }
    }

    /// Names the matrix units whose kernels have never run on hardware. A [`Tuner`](crate::Tuner) hides
    /// each from the operation until it has a [`Proof`](crate::Proof).
    #[must_use]
    pub fn with_unproven(self, units: &'static [MatrixUnit]) -> Self {
        Self { unproven: units, ..self }
    }

    /// Names the edition of the code that plans the launches, by a version or a hash of its source. A wrong launch
    /// faults as a wrong kernel does, so a [`Proof`](crate::Proof) holds for one edition only.
    #[must_use]
    pub fn with_planner(self, edition: &'static str) -> Self {
        Self { planner: edition, ..self }
    }

    /// Those of the unproven units that a device with `caps` has.
    pub fn unproven(&self, caps: &Capabilities) -> impl Iterator<Item = MatrixUnit> {
        self.unproven.iter().copied().filter(|&unit| caps.has(unit))
    }

    /// The operation's name.
    pub fn operation(&self) -> &str {
        &self.operation
    }

    /// The id that this kernel's pins and measurements carry.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The candidates' names. Everywhere else a candidate is its place in this list.
    pub fn candidates(&self) -> &[String] {
        &self.candidates
    }

    /// The place of the candidate called `name`.
    pub fn find(&self, name: &str) -> Option<usize> {
        self.candidates.iter().position(|candidate| candidate == name)
    }
}

/// One problem for an operation.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Subject<'a> {
    /// The operation's candidates.
    pub space: &'a Space,
    /// The problem's sizes.
    pub extents: Vec<usize>,
    /// Its accuracy, and whatever else changes the work.
    pub settings: String,
    /// The candidates worth measuring, best guess first. Each must be able to run the problem.
    pub shortlist: Vec<usize>,
}

impl<'a> Subject<'a> {
    /// A problem with no settings, on which every candidate is worth measuring.
    pub fn new(space: &'a Space, extents: &[usize]) -> Self {
        Self {
            space,
            extents: extents.into(),
            settings: String::new(),
            shortlist: (0..space.candidates.len()).collect(),
        }
    }

    /// Sets [`settings`](Self::settings).
    #[must_use]
    pub fn with_settings(self, settings: String) -> Self {
        Self { settings, ..self }
    }

    /// Sets [`shortlist`](Self::shortlist).
    #[must_use]
    pub fn with_shortlist(self, shortlist: Vec<usize>) -> Self {
        Self { shortlist, ..self }
    }
}
