//! The B200's tier: a launch quantises A into an image, and the next multiplies FP4 by FP4 with tcgen05.
//! Weights in aiter's layout are prepacked into scratch first.

use std::fmt;

use gpu_core::{Capabilities, ElementType, MatrixUnit, Plan, Region, Result, TensorMap, pieces};
use kernwright_kernels_cuda::{MXFP4_NATIVE_IMAGE, MXFP4_TCGEN05};

use super::split::{MOST_STAGED, reader, steps};
use super::{Problem, Slots, VALUE};
use crate::kernels::items;
use crate::{Format, Layout};

// These mirror kernels-cuda/src/conveyor.cuh and mxfp4/native.cu.
const SIDE: usize = 128;
const THREADS: usize = SIDE + 64;
const LINE_BYTES: usize = 64;
const IMAGE_THREADS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Native {
    /// A block's rows of A.
    rows: usize,
    /// The blocks of a cluster, which split K.
    team: usize,
}

impl fmt::Display for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tcgen05-m{}-k{}", self.rows, self.team)
    }
}

/// The codes and scales of one step of so many rows.
fn step_bytes(rows: usize) -> usize {
    rows * LINE_BYTES + rows.next_multiple_of(SIDE) * 4
}

impl Native {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let teams = |rows| [1, 2, 4, 8].map(|team| Self { rows, team });
        // Larger teams would spend more on gathering the sums than they save.
        [16, 32, 64, 128, 256].into_iter().flat_map(teams).filter(|native| native.rows * native.team <= 256)
    }

    /// Short of the largest tile, two blocks fit a multiprocessor, and one's stores hide behind the other's products.
    fn stages(self) -> usize {
        if self.rows == 128 { 6 } else { 8 }
    }

    fn shared_bytes(self) -> usize {
        let shares = if self.team > 1 { (self.rows / 4).next_multiple_of(self.team) * SIDE * 16 } else { 0 };
        self.stages() * (step_bytes(SIDE) + step_bytes(self.rows) + 16) + shares + 32
    }

    pub(super) fn fits(self, problem: &Problem, caps: &Capabilities) -> bool {
        let weights = problem.weights;
        caps.has(MatrixUnit::Tcgen05)
            && caps.features.tensor_maps
            && problem.activations.rule().is_some()
            // The copy engine's coordinates are 32 bits.
            && weights.rows().max(weights.columns()) <= i32::MAX as usize / 2
            && self.team <= caps.limits.cluster as usize
            && (self.team - 1) * steps(weights).div_ceil(self.team) < steps(weights)
            && self.shared_bytes() <= caps.limits.shared_bytes as usize
    }

    pub(super) fn plan(
        self,
        plan: &mut Plan,
        slots: &Slots,
        problem: &Problem,
        m: usize,
        caps: &Capabilities,
    ) -> Result<()> {
        let (given, activations) = (problem.weights, problem.activations);
        let layout = if given.layout() == Layout::AiterShuffled { Layout::Prepacked } else { given.layout() };
        let weights = given.with_layout(layout)?;
        let ([codes, scales], used) = slots.weights_as(plan, caps, given, weights);
        let (n, steps, first_dependent) = (weights.rows(), steps(weights), plan.launches.len());
        let columns = self.rows + self.stages() * 4 * (1 + self.rows.div_ceil(SIDE));
        let quantize =
            reader("mxfp4_native_image", MXFP4_NATIVE_IMAGE, activations).with("ROWS", self.rows as i32);
        let multiply = reader("mxfp4_tcgen05", MXFP4_TCGEN05, activations)
            .with("LAYOUT", layout.code() as i32)
            .with("ROWS", self.rows as i32)
            .with("CLUSTER", self.team as i32)
            .with("STAGES", self.stages() as i32)
            .with("COLUMNS", columns.next_power_of_two() as i32)
            .with("SHARED_BYTES", self.shared_bytes() as i32);
        let group_bytes = steps * step_bytes(self.rows);
        let most_groups = (MOST_STAGED / group_bytes).clamp(1, caps.limits.grid[1] as usize);
        for rows in pieces(0..m, most_groups * self.rows) {
            let (m, groups) = (rows.len(), rows.len().div_ceil(self.rows));
            let image = slots.reserve(plan, used, groups * group_bytes);
            plan.launch(quantize.clone(), [(4 * m * steps).div_ceil(IMAGE_THREADS), 1, 1], IMAGE_THREADS)
                .regions([items(slots.a, &rows, weights.columns() * VALUE), image])
                .scalars([m, weights.blocks(), activations.bias()]);
            let launch = plan.launch(multiply.clone(), [self.team * n.div_ceil(SIDE), groups, 1], THREADS);
            launch.shared(self.shared_bytes()).regions([image, scales, items(slots.c, &rows, n * VALUE)]);
            launch.scalars([m, n, weights.blocks(), steps.div_ceil(self.team)]);
            (launch.cluster, launch.tensor_maps) = (self.team as u32, vec![lines(weights, codes)]);
        }
        plan.launches[first_dependent..].iter_mut().for_each(|launch| launch.dependent = true);
        Ok(())
    }

    /// An estimate of the time from the B200's published rates: a multiprocessor loads about 60 bytes a
    /// nanosecond, and its tensor cores take 0.3 ns for a step of a row.
    pub(super) fn microseconds(self, weights: Format, m: usize, caps: &Capabilities) -> f64 {
        let blocks = (self.team * weights.rows().div_ceil(SIDE)) as f64 * m.div_ceil(self.rows) as f64;
        let step = ((step_bytes(SIDE) + step_bytes(self.rows)) as f64 / 60e3).max(3e-4 * self.rows as f64);
        let block = steps(weights).div_ceil(self.team) as f64 * step
            + 0.004 * self.rows as f64
            + if self.team > 1 { 0.8 } else { 0.2 };
        let convert = if weights.layout() == Layout::AiterShuffled {
            2.0 + weights.codes_bytes() as f64 / 2e6
        } else {
            0.0
        };
        let image = 2.2 + m as f64 * weights.columns() as f64 / 2.5e6;
        (blocks / f64::from(caps.multiprocessors.max(1))).ceil() * block + image + convert
    }
}

/// The codes as tiles of 128 lines, each of which is one step of a row.
fn lines(weights: Format, codes: Region) -> TensorMap {
    let (line, side) = (LINE_BYTES as u64, SIDE as u32);
    let axes = if weights.layout() == Layout::Prepacked {
        // A slab of 64 rows has one step after another.
        let lines = 64 * steps(weights) as u64;
        vec![
            (line, 1, line as u32),
            (lines, line, 64),
            (weights.rows().div_ceil(64) as u64, lines * line, side / 64),
        ]
    } else {
        let row = weights.columns() as u64 / 2;
        vec![(row, 1, line as u32), (weights.rows() as u64, row, side), (1, codes.bytes, 1)]
    };
    let mut map = TensorMap::new(codes, ElementType::U8, axes);
    map.swizzle_bytes = line as u32;
    map
}
