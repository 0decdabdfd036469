//! Turns a routine's recipe into launches. A batch whose temporaries would be large goes through in waves.

use std::ops::Range;

use gpu_core::{Capabilities, ElementType, Plan, Region, Result, SlotId, pieces};

use super::apply::Apply;
use super::kernels::{COPY, TRIANGLE, expect_type, words};
use super::packed::{self, Packed};
use crate::routine::recipe::{Fill, Part, Recipe, Step};
use crate::{Array, Candidate, Problem, Routine, Shape};

/// The most scratch for a wave's temporaries, and again for a step's own, unless one matrix needs more.
const BUDGET: u64 = 1 << 30;
/// The largest triangle and norm whose loops stay well short of lavapipe's limit.
const SOFTWARE_LIMITS: [usize; 2] = [1024, 1 << 22];

/// Chooses how to factor a problem, which may have to be exact.
type Choose<'a> = &'a dyn Fn(&Problem, bool) -> Result<Candidate>;

/// The slots are the routine's inputs and outputs, and then scratch.
pub(crate) fn plan(routine: &Routine, caps: &Capabilities, choose: Choose<'_>) -> Result<Plan> {
    routine.check()?;
    expect_type(caps, routine.real())?;
    caps.expect_short_loops(routine.shape().rows, super::SOFTWARE_ROWS)?;
    let (recipe, mut plan) = (Recipe::new(routine, packed::fits), Plan::default());
    for (arrays, declare) in
        [(routine.inputs(), Plan::input as fn(&mut _, _, _, _) -> _), (routine.outputs(), Plan::output)]
    {
        arrays.iter().for_each(|array| {
            _ = declare(&mut plan, array.name, array.bytes(), array.element.bytes() as u64)
        });
    }
    // A kernel that has no use for an argument is given the start of scratch.
    let scratch = plan.output("scratch", 16, 16);
    let (given, temporaries) = recipe.arrays.split_at(scratch.0);
    let (batch, budget) = (routine.shape().batch, BUDGET.min(caps.limits.region_bytes / 2));
    let in_region = |array: &Array| {
        let (size, one) =
            (array.element.bytes() as u64, Array { shape: Shape { batch: 1, ..array.shape }, ..*array });
        let room = caps.limits.region_bytes.saturating_sub(one.bytes());
        room.checked_div(array.strides.matrix as u64 * size).map_or(u64::MAX, |more| more + 1)
    };
    let in_budget = budget.checked_div(temporaries.iter().map(Array::bytes).sum()).unwrap_or(u64::MAX);
    let at_once = given.iter().map(in_region).fold(in_budget.min(batch as u64), u64::min).max(1);
    let mut starts = vec![0];
    for array in temporaries {
        starts.push(starts[starts.len() - 1] + (at_once * array.bytes()).next_multiple_of(16));
    }
    plan.slots[scratch.0].bytes = starts[temporaries.len()].max(16);
    for matrices in pieces(0..batch, at_once as usize) {
        let (plan, real, first) = (&mut plan, routine.real(), matrices.start);
        let arrays = &recipe.arrays;
        let mut wave = Wave {
            plan,
            caps,
            real,
            arrays,
            scratch,
            starts: &starts,
            first,
            matrices,
            budget: budget as usize,
        };
        recipe.steps.iter().try_for_each(|&step| wave.step(step, choose))?;
    }
    plan.spread(caps);
    plan.check(caps)?;
    Ok(plan)
}

pub(super) struct Wave<'a> {
    pub(super) plan: &'a mut Plan,
    pub(super) caps: &'a Capabilities,
    pub(super) real: ElementType,
    /// The matrices in hand, which may be only some of the wave's.
    pub(super) matrices: Range<usize>,
    /// The scratch that a step may take.
    pub(super) budget: usize,
    arrays: &'a [Array],
    scratch: SlotId,
    /// Where in scratch each temporary starts, and then what is spare.
    starts: &'a [u64],
    /// The wave's first matrix, with which the temporaries start.
    first: usize,
}

impl Wave<'_> {
    fn shape(&self, part: Part) -> Shape {
        Shape { batch: self.matrices.len(), ..part.shape }
    }

    pub(super) fn strides(&self, part: Part) -> [usize; 3] {
        part.strides.scalars(self.shape(part))
    }

    pub(super) fn region(&self, part: Part) -> Region {
        let size = self.arrays[part.array].element.bytes();
        let bytes = (part.strides.span(self.shape(part)) * size) as u64;
        let offset = |matrix: usize| ((matrix * part.strides.matrix + part.offset) * size) as u64;
        match part.array.checked_sub(self.scratch.0) {
            _ if bytes == 0 => self.scratch.region(0, 16),
            Some(temporary) => {
                self.scratch.region(self.starts[temporary] + offset(self.matrices.start - self.first), bytes)
            }
            None => SlotId(part.array).region(offset(self.matrices.start), bytes),
        }
    }

    /// Scratch for one step.
    pub(super) fn spare(&mut self, bytes: usize) -> Region {
        let (start, size) = (self.starts[self.starts.len() - 1], &mut self.plan.slots[self.scratch.0].bytes);
        *size = (*size).max(start + bytes as u64);
        self.scratch.region(start, bytes as u64)
    }

    fn step(&mut self, step: Step, choose: Choose<'_>) -> Result<()> {
        let first = self.plan.launches.len();
        match step {
            Step::Copy { from, to, fill } => self.copy(from, to, fill),
            Step::Factor { a, h, tau, exact } => self.factor(a, h, tau, &|problem| choose(problem, exact))?,
            Step::Apply { h, tau, c, transposed, identity } => {
                Apply { h, tau, c, transposed, identity }.plan(self)
            }
            Step::Packed { a, q, r, nonnegative } => Packed {
                shape: self.shape(a),
                real: self.real,
                regions: [a, r, q].map(|part| self.region(part)),
                strides: [a, r, q].map(|part| self.strides(part)),
                explicit: Some([r.shape.rows, q.shape.columns]),
                nonnegative,
            }
            .launch(self.plan, self.caps),
            Step::Judge { r, notes, work, status, rcond } => {
                self.triangle(0, [r, work, notes, status], rcond)?
            }
            Step::Solve { r, notes, x, transposed } => {
                self.triangle(1 + usize::from(transposed), [r, x, notes, notes], 0.0)?
            }
            Step::Norm { x, to, status, factor } => self.triangle(3, [x, x, to, status], factor)?,
        }
        // A factorisation may end in several branches, and the next step follows them all.
        let (earlier, own) = self.plan.launches.split_at_mut(first);
        let mut is_last = vec![true; first];
        earlier.iter().flat_map(|launch| &launch.after).for_each(|&before| is_last[before] = false);
        for launch in own.iter_mut().filter(|launch| launch.after.iter().all(|&before| before < first)) {
            launch.after = (0..first).filter(|&index| is_last[index]).collect();
        }
        Ok(())
    }

    pub(super) fn copy(&mut self, from: Part, to: Part, Fill { upper, diagonal, marks }: Fill) {
        let shape @ Shape { batch, rows, columns } = self.shape(to);
        if shape.is_empty() {
            return;
        }
        let source = [ElementType::Bf16, ElementType::F16]
            .iter()
            .position(|&narrow| narrow == self.arrays[from.array].element);
        let kernel =
            COPY.kernel(self.caps, self.real, 0).0.with("SOURCE", source.map_or(0, |index| index as i32 + 1));
        let (marking, marks) = marks.map_or((0, to), |(marking, marks)| (marking as usize, marks));
        let [matrix, row, column] = self.strides(marks);
        let scalars = [
            &[batch, rows, columns][..],
            &self.strides(to),
            &[from.shape.rows, from.shape.columns],
            &self.strides(from),
            &[upper.into(), marking, matrix, row + column, marks.shape.reflectors()],
            &words(diagonal, self.real),
        ];
        let (regions, scalars) = ([from, to, marks].map(|part| self.region(part)), scalars.concat());
        self.plan
            .launch(kernel, self.caps.folded_grid(shape.len().div_ceil(256)), 256)
            .regions(regions)
            .scalars(scalars);
    }

    /// Takes in the launches of a factorisation's own plan.
    fn factor(
        &mut self,
        a: Part,
        h: Part,
        tau: Part,
        choose: &dyn Fn(&Problem) -> Result<Candidate>,
    ) -> Result<()> {
        let problem = Problem::new(self.shape(h)).with_element(self.real).with_input(a.strides);
        let problem = if a == h { problem.in_place() } else { problem.with_output(h.strides) };
        let own = super::plan(&problem, self.caps, choose(&problem)?)?;
        let spare = self.spare(own.slots[own.slots.len() - 1].bytes as usize);
        let places = [self.region(a), self.region(h), self.region(tau), spare];
        let (places, first) = (&places[usize::from(a == h)..], self.plan.launches.len());
        for mut launch in own.launches {
            let added = self.plan.launch(own.kernels[launch.kernel].clone(), [1; 3], 1);
            launch.kernel = added.kernel;
            launch.after.iter_mut().for_each(|before| *before += first);
            for region in &mut launch.regions {
                let place = places[region.slot.0];
                *region = place.slot.region(place.offset + region.offset, region.bytes);
            }
            *added = launch;
        }
        Ok(())
    }

    /// Launches a block for each column of the second part.
    fn triangle(&mut self, stage: usize, parts @ [r, x, ..]: [Part; 4], value: f64) -> Result<()> {
        let (caps, Shape { batch, rows: n, columns: sides }) = (self.caps, self.shape(x));
        caps.expect_short_loops(n, SOFTWARE_LIMITS[stage / 3])?;
        if sides == 0 {
            return Ok(());
        }
        let group = if n <= 128 { 32 } else { 256 };
        let (kernel, shared) = TRIANGLE.kernel(caps, self.real, group * self.real.bytes());
        let scalars = [n, r.strides.matrix, r.strides.column, x.strides.column, sides, batch * sides, stage];
        let regions = parts.map(|part| self.region(part));
        self.plan
            .launch(kernel.with("GROUP", group as i32), caps.folded_grid(batch * sides), group)
            .shared(shared)
            .regions(regions)
            .scalars(scalars.into_iter().chain(words(value, self.real)));
        Ok(())
    }
}
