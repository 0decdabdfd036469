//! Multiplication in WGSL: one dispatch stages A, and the next multiplies in plain f32 or on cooperative matrices.

use std::fmt;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, MatrixUnit, Plan, Result, pieces};
use kernwright_kernels_wgsl::{MXFP4_COOPERATIVE, MXFP4_IMAGE};

use super::split::steps;
use super::{Problem, Slots, VALUE};
use crate::kernels::{
    Portable, STAGED_BLOCK_BYTES, THREADS, VECTOR, WGSL_THREADS, WGSL_TILE, bands, expect_short_products,
    items, launch_stage, most_items, typed,
};
use crate::{Format, Layout};

/// The most scratch that staged rows take, unless one row is larger.
const MOST_STAGED: usize = 64 << 20;
// These mirror kernels-wgsl/src/mxfp4/cooperative.wgsl.
const SIDE: usize = 16;
const MOST_TILES: usize = 4;
const IMAGE_STEP_BYTES: usize = SIDE * 128 * 2;
const SHARED_BYTES: u32 = 19 << 10;

/// The kernel on cooperative matrices, with a workgroup's tiles of weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Cooperative(usize);

impl fmt::Display for Cooperative {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cooperative-n{}", SIDE * self.0)
    }
}

impl Cooperative {
    pub(super) const ALL: [Self; 4] = [Self(1), Self(2), Self(4), Self(8)];

    pub(super) fn fits(self, weights: Format, caps: &Capabilities) -> bool {
        caps.has(MatrixUnit::Cooperative)
            && caps.limits.shared_bytes >= SHARED_BYTES
            && weights.layout() == Layout::Prepacked
            && weights.blocks() > 0
    }

    /// Its sides, and the tiles of each.
    fn sides(self) -> [usize; 2] {
        let sides = self.0.div_ceil(MOST_TILES);
        [sides, self.0 / sides]
    }

    /// An estimate of the time on an H100, since wgpu does not say how large a device is. More tiles share the
    /// loads of A, but leave fewer workgroups.
    pub(super) fn microseconds(self, weights: Format, m: usize) -> f64 {
        let [sides, tiles] = self.sides().map(|count| count as f64);
        let groups = (m.div_ceil(SIDE) as f64 * weights.rows().div_ceil(SIDE * self.0) as f64 / 132.0).ceil();
        let (alone, among_others) = (0.6 + 0.3 * tiles, 0.2 + 0.06 / sides + 0.235 * tiles);
        let rounds = (steps(weights) as f64 * sides / 4.0).ceil();
        16.0 + (rounds + 1.5) * alone.max(groups * among_others)
    }
}

pub(super) fn plan(
    plan: &mut Plan,
    slots: &Slots,
    (problem, m): (&Problem, usize),
    caps: &Capabilities,
    cooperative: Option<Cooperative>,
) -> Result<()> {
    let (weights, activations) = (problem.weights, problem.activations);
    let (n, k, blocks) = (weights.rows(), weights.columns(), weights.blocks());
    expect_short_products(caps, blocks)?;
    let kernel = |entry, source| Kernel::from_text(ArtifactFormat::Wgsl, entry, source);
    let (multiply, tile) = match cooperative {
        Some(cooperative) => {
            let [sides, tiles] = cooperative.sides();
            let multiply = (kernel("mxfp4_cooperative", MXFP4_COOPERATIVE))
                .with("SIDES", sides as i32)
                .with("TILES", tiles as i32)
                .with("ROWS", if *problem.rows.end() <= 8 { 8 } else { 16 });
            (multiply, [SIDE, SIDE * sides * tiles])
        }
        None => (Portable::Multiply.kernel(caps), WGSL_TILE),
    };
    let multiply = typed(multiply, activations.element())?.with("LAYOUT", weights.layout().code() as i32);
    // SAFETY: the kernels stay within the operands that this plan describes to them.
    let multiply = unsafe { multiply.unchecked() };
    let (whole, staged_row) =
        ([plan.whole(slots.codes), plan.whole(slots.scales)], blocks * STAGED_BLOCK_BYTES);
    let across = bands(caps, [weights]).next().map_or(1, |band| band.len().div_ceil(tile[1]));
    let in_grid = (caps.limits.grid[0] as usize).saturating_mul(caps.limits.grid[1] as usize) / across;
    let at_once = most_items(caps, staged_row.max(n * VALUE))
        .min(MOST_STAGED / staged_row.max(1))
        .min(in_grid.saturating_mul(tile[0]))
        .max(1);
    for rows in pieces(0..m, at_once) {
        let (count, a, c) = (rows.len(), items(slots.a, &rows, k * VALUE), items(slots.c, &rows, n * VALUE));
        let mut more = Vec::new();
        // The image comes first, since its matrices load fastest from whole lines.
        if cooperative.is_some() {
            let image = count.div_ceil(SIDE) * steps(weights) * IMAGE_STEP_BYTES;
            more = vec![
                slots.reserve(plan, 0, image),
                slots.reserve(plan, image, (4 * count).next_multiple_of(16)),
            ];
        }
        let staged =
            slots.reserve(plan, more.iter().map(|region| region.bytes as usize).sum(), count * staged_row);
        if cooperative.is_some() {
            let image = typed(kernel("mxfp4_image", MXFP4_IMAGE), activations.element())?
                .with("QUANTIZED", activations.rule().is_some().into());
            plan.launch(image, caps.folded_grid(count * blocks.div_ceil(THREADS / 8)), THREADS)
                .regions([&[a, staged], &more[..]].concat())
                .scalars([count, blocks, activations.bias()]);
        } else {
            launch_stage(plan, caps, activations, blocks, [a, staged])?;
        }
        for band in bands(caps, [weights]) {
            let ([codes, scales], skipped) = (weights.band(whole, &band), (band.start * VALUE) as u64);
            let c = c.slot.region(c.offset + skipped, c.bytes - skipped);
            // With K = 0 nothing is read, but the kernel must still be given regions that hold a vector.
            let regions = if k == 0 {
                let unread = slots.reserve(plan, 0, VECTOR as usize);
                [unread, unread, unread, c]
            } else {
                [staged, codes, scales, c]
            };
            let grid = caps.folded_grid(count.div_ceil(tile[0]) * band.len().div_ceil(tile[1]));
            plan.launch(multiply.clone(), grid, WGSL_THREADS)
                .regions([&regions, &more[..]].concat())
                .scalars([count, band.len(), blocks, n]);
        }
    }
    Ok(())
}
