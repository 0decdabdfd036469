//! Plans: what to compile and launch, with no device in sight.

use std::ops::Range;

use crate::{Capabilities, ElementType, Error, Kernel, Result, require};

/// Kernels, their launches, and the buffers that a run must be given.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// The buffers of a run, in the order in which it takes them.
    pub slots: Vec<Slot>,
    /// Each distinct kernel, once.
    pub kernels: Vec<Kernel>,
    /// The launches, in an order that respects their dependencies.
    pub launches: Vec<Launch>,
}

/// A buffer that the caller supplies for each run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// What errors call it.
    pub name: &'static str,
    /// Its least size.
    pub bytes: u64,
    /// What its address must be a multiple of.
    pub alignment: u64,
    /// Whether the run writes to it. It may then overlap no other slot.
    pub written: bool,
    /// The type that the run reads it as, unless it reads bytes or nothing.
    pub element: Option<ElementType>,
}

/// A slot's position in [`Plan::slots`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotId(pub usize);

impl SlotId {
    /// The `bytes` bytes of this slot that start at `offset`.
    pub fn region(self, offset: u64, bytes: u64) -> Region {
        Region { slot: self, offset, bytes }
    }
}

/// The part of a slot that a launch may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Region {
    /// The slot.
    pub slot: SlotId,
    /// Its first byte.
    pub offset: u64,
    /// Its length, which is never 0.
    pub bytes: u64,
}

/// A tiled view of a region for TMA. Elements out of bounds read as zero.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorMap {
    /// Where the tensor lies.
    pub region: Region,
    /// Its element type.
    pub element: ElementType,
    /// Per axis, innermost first: its extent, its stride in bytes, and the extent of a tile.
    pub axes: Vec<(u64, u64, u32)>,
    /// The span of the shared-memory swizzle: 0, 32, 64 or 128 bytes.
    pub swizzle_bytes: u32,
}

impl TensorMap {
    /// A map with no swizzle.
    pub fn new(region: Region, element: ElementType, axes: Vec<(u64, u64, u32)>) -> Self {
        Self { region, element, axes, swizzle_bytes: 0 }
    }
}

/// One launch of a kernel.
///
/// # How arguments arrive
///
/// A **CUDA or HIP** kernel takes one struct, which holds in order: each tensor map (128 bytes,
/// aligned to 64); each region as two 64-bit words `{ offset, base }`; and each scalar as a 64-bit
/// integer. A region's address is `offset` if `base` is null and `*base + offset` otherwise. That
/// indirection lets a recorded graph run on new buffers.
///
/// A **WGSL** kernel finds region `i` at `@group(0) @binding(i + 1)` as `read_write` storage.
/// Binding 0 is a uniform struct of `u32`: for each region, the byte of its binding at which it
/// starts, and then each scalar. A region that is [spread](Plan::spread) goes on in the bindings that
/// [`window_binding`](crate::window_binding) names.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Launch {
    /// Its kernel's position in [`Plan::kernels`].
    pub kernel: usize,
    /// Blocks along each axis.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub threads: u32,
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// Consecutive blocks along x that form a cluster.
    pub cluster: u32,
    /// Consecutive blocks along x that wait for each other through device memory. A GPU starts blocks in order, so
    /// that needs no more of a backend while a team is a small part of the device.
    pub team: u32,
    /// Whether all blocks must be resident at once, so that they may wait for each other.
    pub cooperative: bool,
    /// Whether it may start before the launch ahead of it ends. The kernel then waits by itself
    /// before it touches memory that earlier work uses.
    pub dependent: bool,
    /// Whether its blocks go before those of other launches that are ready.
    pub urgent: bool,
    /// The earlier launches that it follows. A backend may also run all launches in order.
    pub after: Vec<usize>,
    /// Its tensor-map arguments.
    pub tensor_maps: Vec<TensorMap>,
    /// Its buffer arguments.
    pub regions: Vec<Region>,
    /// Its integer arguments.
    pub scalars: Vec<u64>,
}

impl Launch {
    /// Sets the buffer arguments.
    pub fn regions(&mut self, regions: impl IntoIterator<Item = Region>) -> &mut Self {
        self.regions = regions.into_iter().collect();
        self
    }

    /// Sets the integer arguments.
    pub fn scalars(&mut self, scalars: impl IntoIterator<Item = usize>) -> &mut Self {
        self.scalars = scalars.into_iter().map(|x| x as u64).collect();
        self
    }

    /// Sets the dynamic shared memory.
    pub fn shared(&mut self, bytes: usize) -> &mut Self {
        self.shared_bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        self
    }

    /// The words of its regions and scalars, for a CUDA or HIP kernel, where the slots are at `addresses`.
    pub fn direct_words(&self, addresses: &[u64]) -> impl Iterator<Item = u64> {
        self.words(|region| [addresses[region.slot.0] + region.offset, 0])
    }

    /// The same, where the slots' addresses are in the device array at `block`.
    pub fn indirect_words(&self, block: u64) -> impl Iterator<Item = u64> {
        self.words(move |region| [region.offset, block + 8 * region.slot.0 as u64])
    }

    fn words(&self, locate: impl Fn(&Region) -> [u64; 2]) -> impl Iterator<Item = u64> {
        self.regions.iter().flat_map(locate).chain(self.scalars.iter().copied())
    }

    fn check(&self, index: usize, plan: &Plan, caps: &Capabilities) -> Result<()> {
        require!(self.kernel < plan.kernels.len(), "launch {index} names no kernel of its plan");
        require!(self.after.iter().all(|&i| i < index), "launch {index} follows a later launch");
        require!(!self.grid.contains(&0) && self.threads > 0, "launch {index} is empty");
        require!(
            self.cluster > 0 && self.grid[0].is_multiple_of(self.cluster),
            "launch {index} has a partial cluster"
        );
        let (limits, features) = (&caps.limits, &caps.features);
        let (kernel, mut excess) = (&plan.kernels[self.kernel], None);
        for (place, region) in
            self.regions.iter().chain(self.tensor_maps.iter().map(|map| &map.region)).enumerate()
        {
            let size = plan.slots.get(region.slot.0).map_or(0, |slot| slot.bytes);
            require!(
                region.bytes > 0 && region.offset.checked_add(region.bytes).is_some_and(|end| end <= size),
                "launch {index} has a region that is empty or outside its slot"
            );
            let limit = if kernel.windows(place) > 1 { limits.spread_bytes } else { limits.region_bytes };
            excess = excess.or((region.bytes > limit).then_some((region.bytes, limit)));
        }
        let lacking = if let Some((bytes, limit)) = excess {
            format!("{bytes} bytes of one buffer at once, where the limit is {limit}")
        } else if self.grid.iter().zip(limits.grid).any(|(&blocks, limit)| blocks > limit) {
            format!("a grid of {:?}, where the limit is {:?}", self.grid, limits.grid)
        } else if self.threads > limits.threads {
            format!("{} threads a block, where the limit is {}", self.threads, limits.threads)
        } else if self.shared_bytes > if features.dynamic_shared { limits.shared_bytes } else { 0 } {
            format!("{} bytes of dynamic shared memory", self.shared_bytes)
        } else if self.cluster > limits.cluster {
            format!("clusters of {} blocks", self.cluster)
        } else if self.cooperative && !features.cooperative_launch {
            "a cooperative launch".into()
        } else if self.dependent && !features.dependent_launch {
            "a dependent launch".into()
        } else if !self.tensor_maps.is_empty() && !features.tensor_maps {
            "tensor maps".into()
        } else {
            return Ok(());
        };
        let (entry, device) = (kernel.entry(), &caps.identity.name);
        Err(Error::Unsupported(format!("{device} cannot run {entry}: it needs {lacking}")))
    }
}

impl Plan {
    /// Declares the next slot as one that is only read.
    pub fn input(&mut self, name: &'static str, bytes: u64, alignment: u64) -> SlotId {
        self.slots.push(Slot { name, bytes, alignment, written: false, element: None });
        SlotId(self.slots.len() - 1)
    }

    /// Declares the next slot as one that is written, and perhaps read.
    pub fn output(&mut self, name: &'static str, bytes: u64, alignment: u64) -> SlotId {
        self.slots.push(Slot { name, bytes, alignment, written: true, element: None });
        SlotId(self.slots.len() - 1)
    }

    /// Says that the run reads `slot` as `element`, so that a buffer known to hold another type is refused.
    pub fn reads_as(&mut self, slot: SlotId, element: ElementType) {
        self.slots[slot.0].element = Some(element);
    }

    /// [`input`](Self::input), for one that it [reads as](Self::reads_as) `element`.
    pub fn typed_input(
        &mut self,
        name: &'static str,
        element: ElementType,
        bytes: u64,
        alignment: u64,
    ) -> SlotId {
        let slot = self.input(name, bytes, alignment);
        self.reads_as(slot, element);
        slot
    }

    /// The whole of a slot.
    pub fn whole(&self, slot: SlotId) -> Region {
        slot.region(0, self.slots[slot.0].bytes)
    }

    /// Appends a launch that follows the one before it, and returns it to be filled in.
    pub fn launch(&mut self, kernel: Kernel, grid: [usize; 3], threads: usize) -> &mut Launch {
        let kernel = place_among(&mut self.kernels, kernel);
        // A size that saturates is beyond every device, and `check` says so.
        let narrow = |size: usize| u32::try_from(size).unwrap_or(u32::MAX);
        let index = self.launches.len();
        self.launches.push(Launch {
            kernel,
            grid: grid.map(narrow),
            threads: narrow(threads),
            shared_bytes: 0,
            cluster: 1,
            team: 1,
            cooperative: false,
            dependent: false,
            urgent: false,
            after: index.checked_sub(1).into_iter().collect(),
            tensor_maps: Vec::new(),
            regions: Vec::new(),
            scalars: Vec::new(),
        });
        &mut self.launches[index]
    }

    /// Spreads each region that is larger than a binding over several, where `caps` allow it. That is for work which
    /// cannot be cut into smaller launches, since each access then costs a little more.
    ///
    /// A WGSL kernel must touch such a region only as `name[index]`, with `=` or `+=` if it writes, and no other array
    /// may have that name. Its launch may have up to four regions.
    pub fn spread(&mut self, caps: &Capabilities) {
        let (limits, is_large) = (caps.limits, |region: &Region| region.bytes > caps.limits.region_bytes);
        if limits.windows < 2 || !self.launches.iter().flat_map(|launch| &launch.regions).any(is_large) {
            return;
        }
        let usual = std::mem::take(&mut self.kernels);
        for launch in &mut self.launches {
            let (mut kernel, places) = (usual[launch.kernel].clone(), 0..launch.regions.len());
            kernel.spread =
                places.filter(|&at| is_large(&launch.regions[at])).map(|at| (at, limits.windows)).collect();
            launch.kernel = place_among(&mut self.kernels, kernel);
        }
    }

    /// The same plan with every kernel [guarded](Kernel::guarded), for a caller who could change its launches.
    #[must_use]
    pub fn guarded(self) -> Self {
        Self { kernels: self.kernels.into_iter().map(Kernel::guarded).collect(), ..self }
    }

    /// Checks that the plan is consistent, and that a device with `caps` can run it.
    pub fn check(&self, caps: &Capabilities) -> Result<()> {
        if let Some(kernel) = self.kernels.iter().find(|kernel| !caps.accepts(kernel.format())) {
            let (device, format) = (&caps.identity.name, kernel.format());
            return Err(Error::Unsupported(format!(
                "{device} does not take {format:?}, which {kernel} is in"
            )));
        }
        self.launches.iter().enumerate().try_for_each(|(index, launch)| launch.check(index, self, caps))
    }
}

/// Where `kernel` is, once it has been added if need be.
fn place_among(kernels: &mut Vec<Kernel>, kernel: Kernel) -> usize {
    kernels.iter().position(|known| *known == kernel).unwrap_or_else(|| {
        kernels.push(kernel);
        kernels.len() - 1
    })
}

impl Capabilities {
    /// A grid of at least `blocks` blocks, folded into y where x is too short. The kernel numbers
    /// its block `x + y * width` and ignores the surplus.
    pub fn folded_grid(&self, blocks: usize) -> [usize; 3] {
        let height = blocks.div_ceil(self.limits.grid[0].max(1) as usize).max(1);
        [blocks.div_ceil(height), height, 1]
    }
}

/// `range` in consecutive pieces of `size`, and then what is left: how planners split work.
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range
        .clone()
        .step_by(size.max(1))
        .map(move |start| start..range.end.min(start.saturating_add(size.max(1))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ArtifactFormat, profiles};

    fn checked(edit: fn(&mut Launch)) -> Result<()> {
        let mut plan = Plan::default();
        let data = plan.output("data", 1 << 30, 4);
        let kernel = Kernel::from_text(ArtifactFormat::Wgsl, "k", &[]);
        edit(plan.launch(kernel, [4, 1, 1], 64).regions([data.region(0, 64)]));
        plan.check(&profiles::webgpu_minimum())
    }

    #[test]
    fn a_launch_beyond_the_device_is_unsupported() {
        assert_eq!(checked(|_| ()), Ok(()));
        let edits: [fn(&mut Launch); 7] = [
            |launch| launch.grid[1] = 65_536,
            |launch| launch.threads = 512,
            |launch| launch.shared_bytes = 4,
            |launch| launch.cluster = 2,
            |launch| launch.cooperative = true,
            |launch| launch.dependent = true,
            |launch| launch.regions[0].bytes = 128 << 20,
        ];
        for edit in edits {
            assert!(matches!(checked(edit), Err(Error::Unsupported(_))));
        }
    }

    #[test]
    fn an_inconsistent_launch_is_invalid() {
        let edits: [fn(&mut Launch); 5] = [
            |launch| launch.after = vec![0],
            |launch| launch.grid[2] = 0,
            |launch| launch.cluster = 3,
            |launch| launch.regions[0].offset = (1 << 30) - 63,
            |launch| launch.regions[0].offset = u64::MAX,
        ];
        for edit in edits {
            assert!(matches!(checked(edit), Err(Error::InvalidArgument(_))));
        }
    }

    #[test]
    fn a_long_grid_is_folded_evenly() {
        let caps = profiles::webgpu_minimum();
        assert_eq!(caps.folded_grid(65_535), [65_535, 1, 1]);
        assert_eq!(caps.folded_grid(65_537), [32_769, 2, 1]);
    }
}
