//! The strips family: one kernel that holds a strip of 32 columns in registers, applies a run of block
//! reflectors to it on the tensor cores, and may then factor it. `schedule` decides which strip
//! meets which reflectors when.
//!
//! With many matrices the order is left-looking: each strip is visited once, by the launch that
//! factors it, so A is read once and H written once.
//!
//! With few, that chain of launches leaves the device idle, and blocking has two levels. Beside the
//! launch that factors strip s + 1 runs another, which applies the last `depth` blocks in one
//! visit to every `depth`-th strip from s + 2. Each strip is thus visited once in `depth` steps, and
//! has only one block left to apply when its own turn comes.
//!
//! On a B200, the launches that only update may take another kernel, on tcgen05.

mod cluster;
mod kernels;
mod method;
pub(crate) mod reflect;
mod schedule;
mod tcgen05;

use gpu_core::declare::Declaration;
use gpu_core::{Capabilities, Plan, Result};
use kernwright_tuning::Family;

use self::cluster::{Block, Cluster, Shrink};
pub(crate) use self::method::Strips;
use super::planner::{Planner, Request};
use crate::{Accuracy, Shape};

const SLIM: Block = block(8, 2);
const USUAL: Block = block(8, 4);
const TALL: Block = block(8, 8);
const ROOMY: Block = block(6, 6);
const BROAD: Block = block(16, 4);

const fn block(warps: usize, tiles: usize) -> Block {
    Block { warps, tiles }
}

const fn left(factor: Block) -> Strips {
    Strips { factor, update: factor, depth: None, branches: 2, tcgen05: false }
}

const fn ahead(factor: Block, update: Block, depth: usize) -> Strips {
    Strips { update, depth: Some(depth), branches: 1, ..left(factor) }
}

/// The left-looking order's best block, after the most rows that it serves on an H200.
const LEFT: [(usize, Block); 7] = [
    (256, USUAL),
    (384, block(4, 6)),
    (512, USUAL),
    (576, ROOMY),
    (640, block(4, 6)),
    (1024, BROAD),
    (1152, block(12, 6)),
];

/// The warps on each multiprocessor, from one strip of every matrix, at which throughput alone counts.
const FULL_LOAD: f64 = 12.0;
/// The same, at which the updates outweigh the chain of factoring launches.
const HALF_LOAD: f64 = 6.0;
/// Beyond so many columns, updates repay a deeper look-ahead even for one matrix.
const MOST_SHALLOW_COLUMNS: usize = 3072;

/// The most matrices, and columns in all, for which wide clusters are faster than the blocked family.
const MOST_WIDE_MATRICES: usize = 3;
const MOST_WIDE_COLUMNS: usize = 4096;

/// Whether strips are the faster way for matrices of this `shape`, where they fit.
fn suit(Shape { batch, rows, columns }: Shape, caps: &Capabilities) -> bool {
    let are_few = batch <= MOST_WIDE_MATRICES && batch.saturating_mul(columns) <= MOST_WIDE_COLUMNS;
    are_few || !USUAL.cluster(rows, Shrink::Loose, caps).is_some_and(Cluster::is_wide)
}

const CANDIDATES: &[Strips] = &[
    left(USUAL),
    left(BROAD),
    left(ROOMY),
    left(block(4, 6)),
    left(block(12, 6)),
    ahead(SLIM, USUAL, 4),
    ahead(USUAL, USUAL, 4),
    ahead(BROAD, BROAD, 4),
    ahead(SLIM, USUAL, 8),
    ahead(USUAL, USUAL, 8),
    ahead(BROAD, BROAD, 8),
    ahead(SLIM, TALL, 8),
    // No rule says when these two are the fastest, so only the tuner chooses them.
    Strips { tcgen05: true, ..ahead(USUAL, USUAL, 1) },
    Strips { tcgen05: true, ..ahead(USUAL, USUAL, 4) },
];

fn first_guess(request: &Request, caps: &Capabilities) -> Strips {
    let Shape { batch, rows, columns } = request.problem.shape;
    let load = |block: Block| {
        batch as f64 * rows.div_ceil(block.warp_rows()) as f64 / f64::from(caps.multiprocessors.max(1))
    };
    // On a full device the fewest passes win. Short of that the chain counts, and slim blocks shorten it while they
    // all fit at once.
    match LEFT.iter().find(|(most, _)| rows <= *most).filter(|_| load(USUAL) >= FULL_LOAD) {
        Some(&(_, block)) => left(block),
        None => {
            let depth = if columns > MOST_SHALLOW_COLUMNS || load(USUAL) >= HALF_LOAD { 8 } else { 4 };
            ahead(if load(SLIM) <= HALF_LOAD { SLIM } else { USUAL }, USUAL, depth)
        }
    }
}

impl Family<Request> for Strips {
    fn candidates() -> Vec<Self> {
        CANDIDATES.into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        kernels::ALL.into()
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        // The tcgen05 kernel does not keep the digits of small rows.
        let meets = !self.tcgen05 || request.accuracy == Accuracy::Fast;
        meets && request.is_f32() && self.fitted(request.problem.shape, caps).is_some()
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        *self == first_guess(request, caps) && suit(request.problem.shape, caps)
    }

    /// Several come to the same on a small matrix, and only the first of those is.
    fn is_worth_trying(&self, request: &Request, caps: &Capabilities) -> bool {
        let (shape, guess) = (request.problem.shape, first_guess(request, caps));
        // Shorter strips would leave most of a tall block empty.
        let is_sensible = |one: &&Self| one.update != TALL || shape.rows > USUAL.warps * USUAL.warp_rows();
        let mut offered = [&guess].into_iter().chain(CANDIDATES.iter().filter(is_sensible));
        let own = self.fitted(shape, caps);
        offered.find(|one| one.fits(request, caps) && one.fitted(shape, caps) == own) == Some(self)
    }

    fn plan(&self, request: &Request, caps: &Capabilities) -> Result<Plan> {
        let mut planner = Planner::new(&request.problem, caps);
        schedule::plan(self.fitted(request.problem.shape, caps).unwrap_or(*self), &mut planner)?;
        Ok(planner.plan)
    }
}
