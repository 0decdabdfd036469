//! Divides a plan's scratch among its launches.

use crate::{Plan, Region, SlotId};

/// Hands out consecutive parts of one slot, which grows to hold them.
///
/// A copy goes on from where the original stood. So work whose parts are dead when it ends takes them from a copy,
/// and the next work reuses the bytes.
#[derive(Clone, Copy, Debug)]
pub struct Scratch {
    slot: SlotId,
    used: u64,
}

impl Scratch {
    /// What the slot and each part start at a multiple of: the widest load of a thread.
    pub const ALIGNMENT: u64 = 16;

    /// Declares the plan's next slot as scratch, with no bytes yet.
    pub fn new(plan: &mut Plan) -> Self {
        Self { slot: plan.output("scratch", 0, Self::ALIGNMENT), used: 0 }
    }

    /// Its slot.
    pub fn slot(&self) -> SlotId {
        self.slot
    }

    /// The next `bytes` bytes.
    pub fn take(&mut self, plan: &mut Plan, bytes: usize) -> Region {
        self.take_aligned(plan, bytes, Self::ALIGNMENT)
    }

    /// The same, at an offset in the slot that is a multiple of `alignment`.
    pub fn take_aligned(&mut self, plan: &mut Plan, bytes: usize, alignment: u64) -> Region {
        let start = self.used.next_multiple_of(alignment);
        self.used = start + bytes as u64;
        let size = &mut plan.slots[self.slot.0].bytes;
        *size = self.used.max(*size);
        self.slot.region(start, bytes as u64)
    }

    /// As [`take`](Self::take), or nothing if `bytes` is 0.
    pub fn take_any(&mut self, plan: &mut Plan, bytes: usize) -> Option<Region> {
        (bytes > 0).then(|| self.take(plan, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_lends_its_bytes_to_the_next() {
        let mut plan = Plan::default();
        let mut scratch = Scratch::new(&mut plan);
        let kept = scratch.take(&mut plan, 20);
        let (first, second) = ({ scratch }.take(&mut plan, 100), { scratch }.take(&mut plan, 8));
        assert_eq!([kept, first, second].map(|part| part.offset), [0, 32, 32]);
        assert_eq!(plan.slots[0].bytes, 132);
    }
}
