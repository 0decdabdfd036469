//! Turns a recipe into a plan: cuts the batch into waves, and orders the steps by what they read and write.

use gpu_core::{Capabilities, Plan, Result, Scratch, SlotId, pieces};

use crate::Array;
use crate::kernels::expect_type;
use crate::part::Part;
use crate::recipe::Recipe;
use crate::wave::Wave;

/// The tallest matrix whose loops stay well short of lavapipe's limit.
pub const SOFTWARE_ROWS: usize = 1 << 25;

/// The plan for the first `batch` matrices of `recipe`. Its slots are the inputs, the outputs and scratch.
pub fn plan(recipe: &Recipe, caps: &Capabilities, batch: usize) -> Result<Plan> {
    expect_type(caps, recipe.real)?;
    let (operands, temporaries) = recipe.arrays.split_at(recipe.operands);
    let mut plan = Plan::default();
    for (index, array) in operands.iter().enumerate() {
        let (bytes, alignment) = (array.with_batch(batch).bytes(), array.element.bytes() as u64);
        match index < recipe.inputs {
            true => plan.typed_input(array.name, array.element, bytes, alignment),
            false => plan.output(array.name, bytes, alignment),
        };
    }
    // With no inputs, it works in place.
    if let (0, [first, ..]) = (recipe.inputs, operands) {
        plan.reads_as(SlotId(0), first.element);
    }
    let budget = recipe.budget.min(caps.limits.region_bytes / 2);
    let at_once = wave_size(recipe, caps, budget);
    let mut spare = Scratch::new(&mut plan);
    let mut starts: Vec<_> = (0..operands.len()).map(|slot| (plan.whole(SlotId(slot)), 0)).collect();
    for array in temporaries {
        starts.push((spare.take(&mut plan, array.with_batch(at_once.min(batch)).bytes() as usize), 0));
    }
    let mut before = Vec::new();
    for matrices in pieces(0..batch, at_once) {
        starts[operands.len()..].iter_mut().for_each(|(_, first_matrix)| *first_matrix = matrices.start);
        let mut order = Order { before, steps: Vec::new() };
        for (step, manner) in recipe.steps.iter().filter(|(_, manner)| !manner.once || matrices.start == 0) {
            let first = plan.launches.len();
            let mut wave = Wave {
                plan: &mut plan,
                caps,
                real: recipe.real,
                matrices: if manner.once { 0..1 } else { matrices.clone() },
                budget: budget as usize,
                starts: &starts,
                spare,
                took_spare: false,
            };
            step.plan(&mut wave)?;
            let uses = Uses { reads: step.reads(), writes: step.writes(), took_spare: wave.took_spare };
            plan.launches[first..].iter_mut().for_each(|launch| launch.urgent |= manner.urgent);
            order.place(&mut plan, first, uses);
        }
        before = order.ends();
    }
    plan.spread(caps);
    plan.check(caps)?;
    Ok(plan)
}

/// As many matrices as fit a region of each operand, and whose temporaries fit the `budget`.
fn wave_size(recipe: &Recipe, caps: &Capabilities, budget: u64) -> usize {
    let (operands, temporaries) = recipe.arrays.split_at(recipe.operands);
    let step = |array: &Array| (array.strides.matrix as u64).saturating_mul(array.element.bytes() as u64);
    let in_region = |array: &Array| {
        let room = caps.limits.region_bytes.saturating_sub(array.with_batch(1).bytes());
        room.checked_div(step(array)).map_or(u64::MAX, |more| more + 1)
    };
    let in_budget =
        budget.checked_div(temporaries.iter().map(step).fold(0, u64::saturating_add)).unwrap_or(u64::MAX);
    operands
        .iter()
        .map(in_region)
        .fold(in_budget.min(recipe.batch.min(recipe.most_at_once) as u64), u64::min)
        .max(1) as usize
}

/// What a step touches.
struct Uses {
    reads: Vec<Part>,
    writes: Vec<Part>,
    took_spare: bool,
}

impl Uses {
    fn conflicts_with(&self, other: &Self) -> bool {
        let meet = |some: &[Part], others: &[Part]| {
            some.iter().any(|one| others.iter().any(|&other| one.overlaps(other)))
        };
        self.took_spare && other.took_spare
            || meet(&self.writes, &other.writes)
            || meet(&self.writes, &other.reads)
            || meet(&self.reads, &other.writes)
    }
}

/// A step that has launches.
struct Placed {
    uses: Uses,
    /// Those of its launches that no other of them follows.
    ends: Vec<usize>,
    /// For each earlier step, whether this one follows it, directly or not.
    follows: Vec<bool>,
}

/// The steps of one wave.
struct Order {
    /// The launches that end the wave before.
    before: Vec<usize>,
    steps: Vec<Placed>,
}

impl Order {
    /// Makes the launches from `first` on, which are one step's, follow the steps that it conflicts with.
    fn place(&mut self, plan: &mut Plan, first: usize, uses: Uses) {
        let (mut follows, mut after) = (vec![false; self.steps.len()], Vec::new());
        for (index, earlier) in self.steps.iter().enumerate().rev() {
            if !follows[index] && uses.conflicts_with(&earlier.uses) {
                follows[index] = true;
                follows.iter_mut().zip(&earlier.follows).for_each(|(own, inherited)| *own |= inherited);
                after.extend(&earlier.ends);
            }
        }
        let mut is_end = vec![true; plan.launches.len() - first];
        for launch in &mut plan.launches[first..] {
            launch.after.retain(|&earlier| earlier >= first);
            launch.after.iter().for_each(|&earlier| is_end[earlier - first] = false);
            if launch.after.is_empty() {
                launch.after.clone_from(if after.is_empty() { &self.before } else { &after });
            }
        }
        let ends: Vec<_> = (first..plan.launches.len()).filter(|launch| is_end[launch - first]).collect();
        if !ends.is_empty() {
            self.steps.push(Placed { uses, ends, follows });
        }
    }

    /// The launches that the next wave must follow.
    fn ends(self) -> Vec<usize> {
        let is_last = |index: usize| self.steps[index + 1..].iter().all(|later| !later.follows[index]);
        let last = (0..self.steps.len()).filter(|&index| is_last(index));
        last.flat_map(|index| self.steps[index].ends.clone()).collect()
    }
}
