//! The search for column pivots.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, Region, Result};
use kernwright_dense::algorithm::{Part, Recipe, Step, Wave};
use kernwright_dense::host::vector::{add_scaled, dot};
use kernwright_dense::host::{LEAST_SHARED, Memory};
use kernwright_dense::kernels::{cuda, dynamic_shared, wgsl};
use rayon::prelude::*;

use super::cholesky_pivots::CholeskyPivots;
use crate::Strides;

// These mirror kernels-cuda/src/qr/pivot.cu.
const THREADS: usize = 256;
const COLUMNS: usize = 16;
/// The most columns whose loops stay well short of lavapipe's limit.
const SOFTWARE_COLUMNS: usize = 1 << 15;
/// Below this sum of squares, a pivot of a matrix that has been levelled is taken to be zero.
const TINY_SQUARES: f64 = 1e-270;

gpu_core::arguments! {
    pub(super) struct PivotArguments {
        /// Column-major.
        work: Region as { cuda: "real", wgsl: "real" },
        /// For each matrix and step % 2, those of what is left of each column.
        squares: Region as { cuda: "real", wgsl: "real" },
        permutation: Region as { cuda: "int", wgsl: "u32" },
        batch: usize,
        rows: usize,
        n: usize,
        work_strides: Strides,
        step: usize,
        paired: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct PivotKernel {
        double: bool = false,
    }
    entry: "qr_pivot",
    sources: [cuda("qr/pivot.cu"), wgsl("qr/pivot.wgsl")],
    arguments: PivotArguments,
}

gpu_core::arguments! {
    pub(super) struct HeldPivotArguments {
        /// Column-major, and not tall.
        work: Region as { cuda: "const real" },
        permutation: Region as { cuda: "int" },
        batch: usize,
        rows: usize,
        n: usize,
        work_strides: Strides,
        paired: bool,
    }
}

gpu_core::kernel! {
    pub(super) struct HeldPivotKernel {
        double: bool = false,
    }
    entry: "qr_pivot_held",
    sources: [cuda("qr/pivot_held.cu")],
    arguments: HeldPivotArguments,
}

/// Orders the columns of `work` so that each is the longest of what the earlier ones leave, at least down to `rcond` of
/// their lengths. It spoils `work`, which must be a whole temporary that has been levelled, and not tall. The `permutation`
/// is one row of i32.
///
/// If `work` embeds a complex matrix, its columns are `paired`. Each pivot is then followed by the other of its pair, and the
/// permutation is that of the pairs.
pub(crate) fn search_pivots(recipe: &mut Recipe, work: Part, permutation: Part, paired: bool, rcond: f64) {
    if !search_by_cholesky(recipe, work, permutation, paired, rcond) {
        let squares = recipe.temporary(1, 2 * work.width);
        recipe.add(FindPivots { work, squares, permutation, paired });
    }
}

/// The same, or returns false where that is not the way. It only reads `work`, which need not be levelled.
pub(crate) fn search_by_cholesky(
    recipe: &mut Recipe,
    work: Part,
    permutation: Part,
    paired: bool,
    rcond: f64,
) -> bool {
    let is_held = recipe.caps.as_ref().is_some_and(|caps| held_bytes(work, caps).is_some());
    let step = if is_held { None } else { CholeskyPivots::new(recipe, work, permutation, paired, rcond) };
    step.map(|step| recipe.add(step)).is_some()
}

/// The shared memory in which one block holds the whole of `work`, if it can.
fn held_bytes(work: Part, caps: &Capabilities) -> Option<usize> {
    let bytes = ((work.height | 1) + 2) * work.width * work.element.bytes();
    (caps.features.dynamic_shared && work.width <= THREADS && bytes <= caps.limits.shared_bytes as usize)
        .then_some(bytes)
}

/// The search by Householder's steps.
#[derive(Clone, Copy)]
struct FindPivots {
    work: Part,
    /// One row, twice as long.
    squares: Part,
    permutation: Part,
    paired: bool,
}

impl Step for FindPivots {
    fn reads(&self) -> Vec<Part> {
        Vec::new()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.work, self.squares, self.permutation]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { work, squares, permutation, paired }, batch, caps) =
            (*self, wave.matrices.len(), wave.caps);
        let (rows, n, double) = (work.height, work.width, wave.is_double());
        caps.expect_short_loops(n, SOFTWARE_COLUMNS)?;
        if let Some(held_bytes) = held_bytes(work, caps) {
            let (work_strides, [work, permutation]) =
                (wave.strides(work), [work, permutation].map(|part| wave.region(part)));
            let arguments = HeldPivotArguments { work, permutation, batch, rows, n, work_strides, paired };
            let threads = n.next_multiple_of(caps.subgroups.max_size as usize);
            wave.plan
                .call(HeldPivotKernel { double }.on(caps), arguments, caps.folded_grid(batch), threads)
                .shared(held_bytes);
            return Ok(());
        }
        let (kernel, grid) = (PivotKernel { double }.on(caps), caps.folded_grid(batch * n.div_ceil(COLUMNS)));
        let shared_bytes = dynamic_shared(caps, THREADS * (wave.real.bytes() + size_of::<i32>()));
        for step in 0..=rows.min(n) {
            let arguments = PivotArguments {
                work: wave.region(work),
                squares: wave.region(squares),
                permutation: wave.region(permutation),
                batch,
                rows,
                n,
                work_strides: wave.strides(work),
                step,
                paired,
            };
            wave.plan.call(kernel.clone(), arguments, grid, THREADS).shared(shared_bytes);
        }
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { work, permutation, paired, .. } = *self;
        let mut order = Vec::<usize>::new();
        memory.update(work, |columns, _| {
            let measured =
                |(place, column): (usize, _)| Column { place, squares: 0.0, entries: column }.measured();
            let mut left: Vec<_> = columns.chunks_mut(work.height).enumerate().map(measured).collect();
            for _ in 0..work.height.min(work.width) {
                let longest =
                    (0..left.len()).rev().max_by(|&a, &b| left[a].squares.total_cmp(&left[b].squares));
                let partner = order.last().filter(|_| paired && order.len() % 2 == 1).map(|last| last ^ 1);
                let partner = partner.and_then(|place| left.iter().position(|column| column.place == place));
                let pivot = left.remove(partner.or(longest).unwrap_or(0));
                left = match left.len() * pivot.entries.len() >= LEAST_SHARED {
                    true => left.into_par_iter().map(|column| column.reflected(&pivot)).collect(),
                    false => left.into_iter().map(|column| column.reflected(&pivot)).collect(),
                };
                order.push(pivot.place);
            }
            order.extend(left.iter().map(|column| column.place));
            Ok(())
        })?;
        let width = 1 + usize::from(paired);
        memory[permutation] = order.into_iter().step_by(width).map(|place| (place / width) as f64).collect();
        Ok(())
    }
}

/// What is left of a column on the host.
struct Column<'a> {
    place: usize,
    squares: f64,
    entries: &'a mut [f64],
}

impl Column<'_> {
    fn measured(self) -> Self {
        let squares = dot(self.entries, self.entries);
        Self { squares: if squares.is_finite() { squares } else { 0.0 }, ..self }
    }

    fn reflected(self, Column { squares, entries: x, .. }: &Column<'_>) -> Self {
        let norm = squares.sqrt().copysign(x[0]);
        let weight = if *squares < TINY_SQUARES {
            0.0
        } else {
            -(dot(x, self.entries) / norm + self.entries[0]) / (x[0] + norm)
        };
        let entries = &mut self.entries[1..];
        add_scaled(entries, weight, &x[1..]);
        Self { entries, ..self }.measured()
    }
}
