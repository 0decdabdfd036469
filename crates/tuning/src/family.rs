//! Kernel families: what a planner must say for its variants to be listed, ranked, tuned and run.

use std::fmt::Display;

use gpu_core::declare::Declaration;
use gpu_core::{Capabilities, Error, Plan, Result};

use crate::Space;

/// Kernels that solve a problem `P` in the same way. A value is one *candidate*: a choice of tiles, splits and the
/// like. Its `Display` form is its name, which no other candidate of the operation has.
pub trait Family<P>: Display + Send + Sync + 'static {
    /// Every candidate, on any device and for any problem.
    fn candidates() -> Vec<Self>
    where
        Self: Sized;

    /// Every kernel that a plan may launch. Tuning results and proofs lapse when the text of one changes.
    fn kernels() -> Vec<&'static Declaration>
    where
        Self: Sized;

    /// Whether a device with `caps` can run `problem` this way.
    fn fits(&self, problem: &P, caps: &Capabilities) -> bool;

    /// Whether a candidate that fits is to be [ranked](Families::ranked). One that is not can still be pinned.
    fn is_worth_trying(&self, _problem: &P, _caps: &Capabilities) -> bool {
        true
    }

    /// What it shares with the candidates that an estimate would misjudge alike, such as its kernel. A shortlist can then
    /// have the best of each kind.
    fn kind(&self, _problem: &P, _caps: &Capabilities) -> &'static str {
        ""
    }

    /// Whether an item of a batch, such as a row, gets the same bits however many others there are.
    fn is_reproducible(&self) -> bool {
        true
    }

    /// An estimate of the time, for a problem that fits. A family that has none says which candidate
    /// [is the first guess](Self::is_first_guess) instead.
    fn microseconds(&self, _problem: &P, _caps: &Capabilities) -> Option<f64> {
        None
    }

    /// Whether a rule of thumb picks this candidate, for a problem that fits.
    fn is_first_guess(&self, _problem: &P, _caps: &Capabilities) -> bool {
        false
    }

    /// The launches, for a problem that fits.
    fn plan(&self, problem: &P, caps: &Capabilities) -> Result<Plan>;
}

/// The candidates of all of an operation's families. As in a [`Space`], a candidate is its place in the list.
pub struct Families<P> {
    candidates: Vec<Box<dyn Family<P>>>,
    kernels: Vec<&'static Declaration>,
}

impl<P> Default for Families<P> {
    fn default() -> Self {
        Self { candidates: Vec::new(), kernels: Vec::new() }
    }
}

impl<P: 'static> Families<P> {
    /// Adds the candidates of family `F`. The order breaks ties in [`ranked`](Self::ranked).
    #[must_use]
    pub fn with<F: Family<P>>(mut self) -> Self {
        self.candidates.extend(F::candidates().into_iter().map(|candidate| Box::new(candidate) as _));
        for kernel in F::kernels() {
            if !self.kernels.iter().any(|known| std::ptr::eq(*known, kernel)) {
                self.kernels.push(kernel);
            }
        }
        self
    }

    /// The candidate at `place`, which must be in the list.
    pub fn get(&self, place: usize) -> &dyn Family<P> {
        &*self.candidates[place]
    }

    /// The kernels of all families, each once.
    pub fn kernels(&self) -> &[&'static Declaration] {
        &self.kernels
    }

    /// The tuner's view of them. `preludes` are the texts that a backend compiles with every kernel.
    pub fn space(&self, operation: &str, preludes: &[&str]) -> Space {
        let texts = self.kernels.iter().flat_map(|kernel| kernel.texts());
        Space::new(operation, texts.chain(preludes.iter().map(|&text| text.into())), &self.candidates)
    }

    /// The places of those that fit and are worth trying: first those that a rule picks, then those with an estimate, from
    /// the fastest, and then the rest.
    pub fn ranked(&self, problem: &P, caps: &Capabilities) -> Vec<usize> {
        let rank = |candidate: &dyn Family<P>| match candidate.is_first_guess(problem, caps) {
            true => f64::NEG_INFINITY,
            false => candidate.microseconds(problem, caps).unwrap_or(f64::INFINITY),
        };
        let mut ranked: Vec<_> = (0..self.candidates.len())
            .filter(|&place| {
                self.get(place).fits(problem, caps) && self.get(place).is_worth_trying(problem, caps)
            })
            .map(|place| (rank(self.get(place)), place))
            .collect();
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        ranked.into_iter().map(|(_, place)| place).collect()
    }

    /// The plan of the candidate at `place`, or an error if it does not fit.
    pub fn plan(&self, place: usize, problem: &P, caps: &Capabilities) -> Result<Plan>
    where
        P: Display,
    {
        let candidate = self.get(place);
        if !candidate.fits(problem, caps) {
            let device = &caps.identity.name;
            return Err(Error::Unsupported(format!("{device} cannot run {candidate} on {problem}")));
        }
        candidate.plan(problem, caps)
    }
}

#[cfg(test)]
mod tests {
    use std::fmt;

    use gpu_core::profiles;

    use super::*;

    /// Tiles of a size, which fit a problem that is at least as large.
    struct Tile<const HAS_ESTIMATE: bool>(usize);

    impl<const HAS_ESTIMATE: bool> Display for Tile<HAS_ESTIMATE> {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{}-{}", if HAS_ESTIMATE { "timed" } else { "ruled" }, self.0)
        }
    }

    impl<const HAS_ESTIMATE: bool> Family<usize> for Tile<HAS_ESTIMATE> {
        fn candidates() -> Vec<Self> {
            vec![Self(1), Self(4), Self(16)]
        }

        fn kernels() -> Vec<&'static Declaration> {
            Vec::new()
        }

        fn fits(&self, size: &usize, _: &Capabilities) -> bool {
            self.0 <= *size
        }

        fn microseconds(&self, size: &usize, _: &Capabilities) -> Option<f64> {
            HAS_ESTIMATE.then(|| size.div_ceil(self.0) as f64)
        }

        fn is_first_guess(&self, size: &usize, _: &Capabilities) -> bool {
            !HAS_ESTIMATE && self.0 == *size
        }

        fn plan(&self, _: &usize, _: &Capabilities) -> Result<Plan> {
            Ok(Plan::default())
        }
    }

    #[test]
    fn a_rule_goes_before_estimates_and_what_does_not_fit_is_left_out() {
        let families = Families::default().with::<Tile<false>>().with::<Tile<true>>();
        let (space, caps) = (families.space("tiles", &[]), profiles::h100());
        let names = |size| -> Vec<_> {
            families.ranked(&size, &caps).into_iter().map(|place| &*space.candidates()[place]).collect()
        };
        assert_eq!(names(4), ["ruled-4", "timed-4", "timed-1", "ruled-1"]);
        assert_eq!(names(5), ["timed-4", "timed-1", "ruled-1", "ruled-4"]);
        assert!(families.plan(1, &4, &caps).is_ok());
        assert!(
            matches!(families.plan(2, &4, &caps), Err(Error::Unsupported(why)) if why.contains("ruled-16"))
        );
    }
}
