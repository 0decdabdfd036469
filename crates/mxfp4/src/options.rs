//! How a multiplication or a layer chooses its kernels.

use gpu_core::Result;
use kernwright_tuning::Tuner;

/// Choices that do not change what is computed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Ignores the tuning caches and chooses the kernels without regard to M, so that on one device a
    /// row of A gives the same bits whatever rows come with it.
    pub reproducible: bool,
    /// Runs the candidate with this name at every M. Names may change between releases.
    pub candidate: Option<String>,
    /// The tuner to ask, if not [`Tuner::shared`].
    pub tuner: Option<Tuner>,
}

impl Options {
    pub(crate) fn tuner(&self) -> Result<Tuner> {
        self.tuner.clone().map_or_else(Tuner::shared, Ok)
    }

    /// Sets [`tuner`](field@Self::tuner).
    #[must_use]
    pub fn with_tuner(self, tuner: Tuner) -> Self {
        Self { tuner: Some(tuner), ..self }
    }

    /// Sets [`reproducible`](Self::reproducible).
    #[must_use]
    pub fn with_reproducible(self, reproducible: bool) -> Self {
        Self { reproducible, ..self }
    }

    /// Sets [`candidate`](Self::candidate).
    #[must_use]
    pub fn with_candidate(self, name: impl ToString) -> Self {
        Self { candidate: Some(name.to_string()), ..self }
    }
}
