//! The Rust types that a declaration may use, and how each is passed.

use super::declaration::{Group, Kind};
use crate::{Launch, Region, SlotId, TensorMap};

/// The type of a field in [`arguments!`](crate::arguments).
pub trait Argument {
    /// What the kernel gets.
    const KIND: Kind;

    /// Appends it to the launch's tensor maps, regions or scalars.
    fn pass(self, launch: &mut Launch);
}

/// A struct that [`arguments!`](crate::arguments) has made.
pub trait Arguments: Argument {
    /// Its declaration.
    const GROUP: &'static Group;
}

/// The type of a field in `kernel!`.
pub trait Constant: Argument {
    /// As the kernel has it.
    fn value(self) -> i32;
}

impl Argument for TensorMap {
    const KIND: Kind = Kind::TensorMap;

    fn pass(self, launch: &mut Launch) {
        launch.tensor_maps.push(self);
    }
}

impl Argument for Region {
    const KIND: Kind = Kind::Region;

    fn pass(self, launch: &mut Launch) {
        launch.regions.push(self);
    }
}

/// Holds the place of an absent region until [`stand_in_for_absent`].
const ABSENT: Region = Region { slot: SlotId(usize::MAX), offset: 0, bytes: 0 };

impl Argument for Option<Region> {
    const KIND: Kind = Kind::OptionalRegion;

    fn pass(self, launch: &mut Launch) {
        launch.regions.push(self.unwrap_or(ABSENT));
        launch.scalars.push(self.is_some().into());
    }
}

/// WGSL must have something at every binding, so an absent region becomes the start of one that is present.
pub(super) fn stand_in_for_absent(regions: &mut [Region]) {
    /// A binding must hold one element, and the largest is a `vec4`.
    const LARGEST_ELEMENT_BYTES: u64 = 16;
    if let Some(largest) = regions.iter().copied().max_by_key(|region| region.bytes) {
        let start = Region { bytes: largest.bytes.min(LARGEST_ELEMENT_BYTES), ..largest };
        regions.iter_mut().filter(|region| **region == ABSENT).for_each(|region| *region = start);
    }
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Argument for $type {
            const KIND: Kind = Kind::Integer;

            fn pass(self, launch: &mut Launch) {
                launch.scalars.push(self as u64);
            }
        }

        impl Constant for $type {
            fn value(self) -> i32 {
                self as i32
            }
        }
    )+};
}

integers!(bool, u32, u64, usize);
