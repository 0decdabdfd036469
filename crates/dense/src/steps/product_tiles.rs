//! The tiles of a product's kernels, and the choice of one and of a split of K.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, ElementType, MatrixUnit};

use super::product_kernels::{ProductArguments, ProductKernel, Tcgen05ProductKernel, WgmmaProductKernel};
use crate::kernels::{dynamic_shared, has_tensor_cores};
use crate::recipe::Recipe;
use crate::wave::Wave;

// Only the ratios of these matter, and they are an H100's.
/// Multiplications and additions of a multiprocessor in a microsecond.
const RATE: f64 = 250_000.0;
/// Filling the pipeline and storing C take as long as this much of K.
const OVERHEAD_DEPTH: usize = 64;
const LAUNCH_MICROSECONDS: f64 = 3.0;
/// The partial products that the device writes and reads again in a microsecond.
const PARTIALS_RATE: f64 = 250_000.0;
/// What a device that does not say is taken to have.
const USUAL_MULTIPROCESSORS: usize = 64;
/// As in kernels-wgsl/src/dense/product.wgsl.
const WGSL_THREADS: usize = 256;

/// A block with a ring keeps its sums over a whole split, and this much of K gives each a thousand roundings.
const MOST_RING_DEPTH: usize = 32_768;
/// It takes further jobs up to about this much of K. It then makes way, perhaps for a more urgent launch.
const RING_TURN_DEPTH: usize = 2048;
/// Its two stages of B's high and low parts, and its mbarriers.
const RING_SPLIT_BYTES: usize = 2 * 2 * 128 * 128 + 64;

/// What multiplies.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Engine {
    /// Each warp by itself, on `mma.sync` or in plain SIMT.
    Warps,
    /// These two have a producer, and a ring of stages.
    Wgmma,
    Tcgen05,
}

/// A block's square tile of C.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    pub(super) side: usize,
    /// The part of K that one stage holds.
    depth: usize,
    warps: usize,
    stages: usize,
    /// The blocks on a multiprocessor.
    resident: usize,
    /// Their rate, over [`RATE`].
    speed: f64,
    pub(super) engine: Engine,
}

const PORTABLE: Tile =
    Tile { side: 64, depth: 16, warps: 4, stages: 2, resident: 2, speed: 1.0, engine: Engine::Warps };
/// In f64 a large tile leaves room for one block, whose loads and stores nothing hides.
const DOUBLE: Tile = Tile { stages: 3, resident: 3, speed: 0.8, ..PORTABLE };
const SMALL: Tile = Tile { stages: 3, resident: 4, speed: 0.88, ..PORTABLE };
const LARGE: Tile = Tile { side: 128, warps: 8, stages: 3, ..PORTABLE };
const WGMMA: Tile =
    Tile { side: 128, depth: 32, warps: 12, stages: 4, resident: 1, speed: 1.9, engine: Engine::Wgmma };
/// On paper: a B200's multiprocessor has twice an H100's rate in TF32.
const TCGEN05: Tile = Tile { warps: 13, speed: 2.0 * WGMMA.speed, engine: Engine::Tcgen05, ..WGMMA };

/// For each of A and B, whether it is contiguous along K.
pub(super) type KMajor = [bool; 2];

impl Tile {
    fn all(real: ElementType, caps: &Capabilities) -> &'static [Self] {
        match real {
            _ if !has_tensor_cores(caps) => &[PORTABLE],
            ElementType::F64 => &[DOUBLE],
            _ if caps.has(MatrixUnit::Wgmma) && WGMMA.fits(caps) => &[SMALL, WGMMA],
            _ => &[SMALL, LARGE],
        }
    }

    fn fits(self, caps: &Capabilities) -> bool {
        self.shared_bytes([true; 2], ElementType::F32) <= caps.limits.shared_bytes as usize
    }

    fn has_ring(self) -> bool {
        self.engine != Engine::Warps
    }

    /// This mirrors kernels-cuda/src/dense/product_tiles.cuh.
    fn shared_bytes(self, k_major: KMajor, real: ElementType) -> usize {
        let operand = |k_major: bool| match k_major {
            true => self.side * (self.depth + 4) * real.bytes(),
            false => self.depth * (self.side * real.bytes() + 32),
        };
        self.stages * k_major.map(operand).iter().sum::<usize>()
            + if self.has_ring() { RING_SPLIT_BYTES } else { 0 }
    }

    pub(super) fn launch(self, wave: &mut Wave<'_>, k_major: KMajor, arguments: ProductArguments) {
        let (caps, jobs) = (wave.caps, arguments.jobs);
        // WGSL reads every layout in one way.
        let k_major @ [a_k_major, b_k_major] = k_major.map(|k_major| k_major && caps.features.dynamic_shared);
        let (shared_bytes, double) = (self.shared_bytes(k_major, wave.real), wave.is_double());
        let tensor_cores = has_tensor_cores(caps);
        let (kernel, blocks) = if self.has_ring() {
            let jobs_each = RING_TURN_DEPTH.div_ceil(arguments.split_depth);
            let blocks = jobs.div_ceil(jobs_each).next_multiple_of(multiprocessors(caps)).min(jobs);
            let kernel = match self.engine {
                Engine::Tcgen05 => {
                    Tcgen05ProductKernel { shared_bytes, a_k_major, b_k_major, double, tensor_cores }.on(caps)
                }
                _ => WgmmaProductKernel { shared_bytes, a_k_major, b_k_major, double, tensor_cores }.on(caps),
            };
            (kernel, [blocks, 1, 1])
        } else {
            let Self { side: tile, warps, stages, resident: resident_blocks, .. } = self;
            let kernel = ProductKernel {
                double,
                tensor_cores,
                tile,
                warps,
                stages,
                resident_blocks,
                shared_bytes,
                a_k_major,
                b_k_major,
            };
            (kernel.on(caps), caps.folded_grid(jobs))
        };
        let threads = if caps.features.dynamic_shared { 32 * self.warps } else { WGSL_THREADS };
        wave.plan.call(kernel, arguments, blocks, threads).shared(dynamic_shared(caps, shared_bytes));
    }

    /// The microseconds that so many `jobs` of this `depth` take on `slots` blocks at once.
    fn time(self, jobs: usize, depth: usize, slots: usize) -> f64 {
        // The blocks of a last round that leaves room on each multiprocessor run faster, but not in proportion.
        let last_round = ((jobs % slots) as f64 / slots as f64).powf(0.25);
        let rounds = (jobs / slots) as f64 + if self.resident == 1 { last_round.ceil() } else { last_round };
        rounds * (self.resident * self.side * self.side * (depth + OVERHEAD_DEPTH)) as f64
            / (RATE * self.speed)
    }
}

pub(super) fn multiprocessors(caps: &Capabilities) -> usize {
    if caps.multiprocessors == 0 { USUAL_MULTIPROCESSORS } else { caps.multiprocessors as usize }
}

/// Whether a recipe in `real` can have its wide products on tcgen05.
pub fn has_tcgen05(real: ElementType, caps: &Capabilities) -> bool {
    real == ElementType::F32 && caps.has(MatrixUnit::Tcgen05) && has_tensor_cores(caps) && TCGEN05.fits(caps)
}

/// The tile and the depth of a split for a product of m x k by k x n in `recipe`. There is `room` for so many partial entries.
pub(super) fn choose(
    size @ [m, n, _]: [usize; 3],
    room: usize,
    recipe: &Recipe,
    caps: &Capabilities,
) -> (Tile, usize) {
    let best_of = |tiles| soonest(tiles, size, recipe.sharing, room, caps);
    let is_wide = m.max(n) >= TCGEN05.side && m.min(n) > SMALL.side / 2;
    let on_tcgen05 = if recipe.on_tcgen05 && is_wide { best_of(&[TCGEN05]) } else { None };
    on_tcgen05.or_else(|| best_of(Tile::all(recipe.real, caps))).expect("a tile with no ring takes any depth")
}

/// That which should end soonest among `tiles`, for so many products at once.
fn soonest(
    tiles: &[Tile],
    [m, n, k]: [usize; 3],
    count: usize,
    room: usize,
    caps: &Capabilities,
) -> Option<(Tile, usize)> {
    let mut best = None;
    for &tile in tiles {
        let (slots, tiles) =
            (multiprocessors(caps) * tile.resident, count * m.div_ceil(tile.side) * n.div_ceil(tile.side));
        for splits in 1..=(room / (m * n)).min(k / OVERHEAD_DEPTH).min(4 * slots / tiles).max(1) {
            let depth = k.div_ceil(splits).next_multiple_of(tile.depth);
            let reducing = LAUNCH_MICROSECONDS + (count * splits * m * n) as f64 / PARTIALS_RATE;
            let time = tile.time(tiles * splits, depth, slots) + if splits > 1 { reducing } else { 0.0 };
            if (!tile.has_ring() || depth <= MOST_RING_DEPTH) && best.is_none_or(|(least, _)| time < least) {
                best = Some((time, (tile, depth)));
            }
        }
    }
    best.map(|(_, chosen)| chosen)
}
