//! What a step plans its launches with.

use std::ops::Range;

use gpu_core::{Capabilities, ElementType, Plan, Region, Scratch, SlotId};

use crate::part::Part;
use crate::{Shape, Strides};

/// The matrices of a batch that go through a recipe together. A batch whose temporaries would be large takes several.
pub struct Wave<'a> {
    /// The plan so far.
    pub plan: &'a mut Plan,
    /// The device.
    pub caps: &'a Capabilities,
    /// The type to work in.
    pub real: ElementType,
    /// The matrices in hand. A step may narrow this for a while.
    pub matrices: Range<usize>,
    /// The most scratch that a step should take for itself.
    pub budget: usize,
    /// Where each of the recipe's arrays starts, and the matrix that it starts with.
    pub(crate) starts: &'a [(Region, usize)],
    /// What follows the temporaries.
    pub(crate) spare: Scratch,
    pub(crate) took_spare: bool,
}

impl Wave<'_> {
    /// The kernels' constant `double`: whether it works in f64.
    pub fn is_double(&self) -> bool {
        self.real == ElementType::F64
    }

    /// That of `part`, for the matrices in hand.
    pub fn shape(&self, part: Part) -> Shape {
        part.shape(self.matrices.len())
    }

    /// Those of `part`, as a kernel takes them.
    pub fn strides(&self, part: Part) -> Strides {
        part.strides.normalised(self.shape(part))
    }

    /// Where `part` of the matrices in hand lies. It must have entries.
    pub fn region(&self, part: Part) -> Region {
        let ((start, first_matrix), size) = (self.starts[part.array], part.element.bytes());
        let offset = self.matrices.start.saturating_sub(first_matrix) * part.strides.matrix + part.at(0, 0);
        start.slot.region(
            start.offset + (offset * size) as u64,
            (part.strides.span(self.shape(part)) * size) as u64,
        )
    }

    /// The same, unless it is empty.
    pub fn region_if_any(&self, part: Part) -> Option<Region> {
        (!part.is_empty()).then(|| self.region(part))
    }

    /// How many of the matrices in hand can be taken as one, with their columns side by side: all, if they have one
    /// `shared` part and each of their `own` follows the last matrix's, and otherwise one.
    pub(crate) fn folding(&self, shared: Part, own: &[Part]) -> usize {
        let follows = |part: &Part| part.strides.matrix == part.width * part.strides.column;
        if shared.strides.matrix == 0 && own.iter().all(follows) { self.matrices.len() } else { 1 }
    }

    /// Scratch that is the step's own while it runs. All steps get the same bytes, so those that take any run in turn.
    pub fn spare(&mut self) -> Scratch {
        self.took_spare = true;
        self.spare
    }

    /// Takes in the launches of another plan, whose slots are these `parts` and then its scratch.
    pub fn absorb(&mut self, other: Plan, parts: &[Part]) {
        let mut places: Vec<_> = parts.iter().map(|&part| self.region(part)).collect();
        places.push(self.spare().take(self.plan, other.slots[parts.len()].bytes as usize));
        let first = self.plan.launches.len();
        for mut launch in other.launches {
            let added = self.plan.launch(other.kernels[launch.kernel].clone(), [1; 3], 1);
            launch.kernel = added.kernel;
            launch.after.iter_mut().for_each(|before| *before += first);
            for region in &mut launch.regions {
                let (SlotId(slot), Region { offset, bytes, .. }) = (region.slot, *region);
                *region = places[slot].slot.region(places[slot].offset + offset, bytes);
            }
            *added = launch;
        }
    }
}
