//! What a cached result is filed under.

use gpu_core::Capabilities;

use crate::hash::Fnv;
use crate::wire::wire_structs;
use crate::{Space, Subject};

wire_structs! {
    /// Everything that could change which candidate is fastest. It serves both memory and disk.
    #[non_exhaustive]
    pub struct Key {
        /// A hash of all of the device's capabilities.
        pub capabilities: u64,
        /// The problem's extents, each rounded by [`bucket`].
        pub bucket: Vec<u64>,
        /// The operation.
        pub operation: String,
        /// Its accuracy, and whatever else besides its extents changes its work.
        pub settings: String,
        /// A hash of the kernels' source.
        pub source: u64,
        /// A hash of the candidates' names, in order.
        pub candidates: u64,
        /// The device's architecture.
        pub architecture: String,
        /// The compiler and its version.
        pub compiler: String,
        /// The device's multiprocessors.
        pub multiprocessors: u32,
        /// The size of its L2.
        pub l2_bytes: u64,
    }
}

impl Key {
    /// The key of `subject` on a device with `caps`.
    pub fn new(subject: &Subject<'_>, caps: &Capabilities) -> Self {
        Self {
            capabilities: Fnv::START.bytes(caps.key_text()).0,
            bucket: subject.extents.iter().map(|&extent| bucket(extent as u64)).collect(),
            operation: subject.space.operation().into(),
            settings: subject.settings.clone(),
            source: subject.space.source_hash,
            candidates: subject.space.candidates_hash,
            architecture: caps.identity.architecture.clone(),
            compiler: caps.identity.compiler.clone(),
            multiprocessors: caps.multiprocessors,
            l2_bytes: caps.l2_bytes,
        }
    }

    /// The key of the *bookmark* that a race for this one leaves if it is cut short. That is a record of the winner's
    /// generation, whose candidate is the first that had no turn.
    pub(crate) fn of_bookmark(&self) -> Self {
        Self { settings: format!("{} (untried from)", self.settings), ..self.clone() }
    }

    /// The bucket as text, such as `640x512x512`.
    pub fn shape(&self) -> String {
        self.bucket.iter().map(u64::to_string).collect::<Vec<_>>().join("x")
    }
}

impl Space {
    /// Whether `key` is for this operation, but for other kernels or candidates than it has now.
    pub fn outdates(&self, key: &Key) -> bool {
        key.operation == self.operation()
            && (key.source, key.candidates) != (self.source_hash, self.candidates_hash)
    }
}

/// Rounds an extent up to four significant bits, so that sizes within an eighth share a result.
pub fn bucket(extent: u64) -> u64 {
    let step = 1 << extent.checked_ilog2().unwrap_or(0).saturating_sub(3);
    extent.checked_next_multiple_of(step).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    #[test]
    fn buckets_round_up_by_at_most_an_eighth() {
        let extents = [0, 1, 16, 17, 176, 513, 2880, u64::MAX];
        assert_eq!(extents.map(super::bucket), [0, 1, 16, 18, 176, 576, 3072, u64::MAX]);
    }
}
