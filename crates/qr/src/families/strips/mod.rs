//! The strips family: one kernel that holds a strip of 32 columns in registers, applies a run of block
//! reflectors to it on the tensor cores, and may then factor it. `schedule` decides which strip
//! meets which reflectors when.
//!
//! With many matrices the order is left-looking: each strip is visited once, by the launch that
//! factors it, so A is read once and H written once.
//!
//! With few, that chain of launches leaves the device idle, and blocking has two levels. Beside the
//! launch that factors strip s runs another, which applies the last `depth` blocks in one visit to
//! every `depth`-th strip from s + `lead`. Each strip is thus visited once in `depth` steps, and has
//! only `lead` blocks left to apply when its own turn comes.

mod cluster;
mod kernels;
mod method;
pub(crate) mod reflect;
mod schedule;
mod tail;
mod team;
pub(crate) mod thin;

use gpu_core::declare::Declaration;
use gpu_core::{Capabilities, Plan, Result};
use kernwright_tuning::Family;

use self::cluster::{Block, Shrink};
use self::method::Sizing;
pub(crate) use self::method::Strips;
use self::schedule::FEWEST_GRAM_COLUMNS;
use super::planner::{Planner, Request};
use crate::Shape;

const SLIM: Block = block(8, 2);
const USUAL: Block = block(8, 4);
const TALL: Block = block(8, 8);
const ROOMY: Block = block(6, 6);
const BROAD: Block = block(16, 4);
const BROAD_SLIM: Block = block(12, 2);

const fn block(warps: usize, tiles: usize) -> Block {
    Block { warps, tiles }
}

const fn left(factor: Block) -> Strips {
    Strips { factor, update: factor, depth: None, branches: 2, sizing: Sizing::Shrinking }
}

const fn ahead(factor: Block, update: Block, depth: usize) -> Strips {
    Strips { update, depth: Some(depth), branches: 1, ..left(factor) }
}

const WHOLE: Strips = Strips { sizing: Sizing::Whole, ..ahead(SLIM, SLIM, 4) };
const BROAD_WHOLE: Strips = Strips { factor: BROAD_SLIM, update: BROAD_SLIM, ..WHOLE };
/// A taller block is slower than a team.
const SPREAD: Strips = Strips { sizing: Sizing::Spread, branches: 1, ..left(block(8, 7)) };
const TAILED: Strips = Strips { sizing: Sizing::Tailed, branches: 1, ..left(tail::LARGEST_BLOCK) };

/// The launches that factor side by side: one, and the next, which starts early.
const FACTORING_AT_ONCE: usize = 2;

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
const MOST_SHALLOW_COLUMNS: usize = 448;

/// Up to so many entries in all, the latency of an update counts, and from so many its throughput.
const FEW_ENTRIES: usize = 8 << 20;
const MANY_ENTRIES: usize = 24 << 20;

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
    ahead(SLIM, TALL, 12),
    ahead(TALL, TALL, 12),
    ahead(SLIM, SLIM, 4),
    ahead(BROAD_SLIM, BROAD_SLIM, 8),
    WHOLE,
    BROAD_WHOLE,
    SPREAD,
    TAILED,
];

/// Whether each of so many matrices can have a multiprocessor, and needs no more than a slim block.
fn are_few_and_short(batch: usize, rows: usize, caps: &Capabilities) -> bool {
    batch <= caps.multiprocessors as usize && rows <= SLIM.rows()
}

/// Whether not even a team of the whole device holds so many rows.
fn exceeds_registers(rows: usize, caps: &Capabilities) -> bool {
    USUAL.cluster(rows, Shrink::Loose, caps).is_none()
}

/// The tiles that a warp has of so many rows, spread over the largest cluster, if that holds them.
fn spread_tiles(rows: usize, caps: &Capabilities) -> Option<usize> {
    let cluster = SPREAD.factor.cluster(rows, Shrink::Spread, caps)?;
    (!cluster.is_team).then_some(cluster.block.tiles)
}

fn first_guess(request: &Request, caps: &Capabilities) -> Strips {
    let shape @ Shape { batch, rows, columns } = request.problem.shape;
    let load = |block: Block| {
        batch as f64 * rows.div_ceil(block.warp_rows()) as f64 / f64::from(caps.multiprocessors.max(1))
    };
    let cluster = |block: Block| block.cluster(rows, Shrink::Loose, caps);
    if are_few_and_short(batch, rows, caps) {
        return WHOLE;
    }
    if exceeds_registers(rows, caps) {
        return TAILED;
    }
    // On a full device the fewest passes win.
    if let Some(&(_, block)) =
        LEFT.iter().find(|(most, _)| rows <= *most).filter(|_| load(USUAL) >= FULL_LOAD)
    {
        return left(block);
    }
    // Cooperative updates need room beside the launches that factor.
    let room = FACTORING_AT_ONCE * batch;
    if cluster(USUAL).is_some_and(|team| team.is_cooperative(caps) && team.at_once(caps) < room) {
        return left(USUAL);
    }
    // One block is faster than a cluster of two.
    let needs_two = |block: Block, single: Block| (block.rows() + 1..=single.rows()).contains(&rows);
    if needs_two(SLIM, BROAD_SLIM) && room <= caps.multiprocessors as usize {
        // The strips of a wide matrix catch up sooner with a shallow look-ahead.
        let is_small_and_wide = columns > rows && shape.len() <= FEW_ENTRIES;
        return if is_small_and_wide { BROAD_WHOLE } else { ahead(BROAD_SLIM, BROAD_SLIM, 8) };
    }
    if needs_two(USUAL, TALL) && load(USUAL) >= HALF_LOAD {
        return ahead(TALL, TALL, 12);
    }
    let is_team = |block: Block| cluster(block).is_none_or(|one| one.is_team);
    // A few columns take a round each, and a team's rounds are slower than a cluster's.
    if columns < FEWEST_GRAM_COLUMNS
        && load(SLIM) <= HALF_LOAD
        && is_team(SLIM)
        && spread_tiles(rows, caps).is_some()
    {
        return SPREAD;
    }
    // Slim blocks shorten the chain while they all fit at once.
    let depth = if columns > MOST_SHALLOW_COLUMNS || load(USUAL) >= HALF_LOAD { 8 } else { 4 };
    let has_tall_clusters = rows > USUAL.rows() && !is_team(TALL);
    match shape.len() {
        _ if load(SLIM) > HALF_LOAD => ahead(USUAL, USUAL, depth),
        ..=FEW_ENTRIES => ahead(SLIM, SLIM, 4),
        MANY_ENTRIES.. if has_tall_clusters => ahead(SLIM, TALL, 12),
        _ => ahead(SLIM, USUAL, depth),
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
        request.is_f32() && self.fitted(request.problem.shape, caps).is_some()
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        *self == first_guess(request, caps)
            && (self.sizing != Sizing::Tailed || tail::pays(request.problem.shape, caps))
    }

    /// Several come to the same on a small matrix, and only the first of those is.
    fn is_worth_trying(&self, request: &Request, caps: &Capabilities) -> bool {
        let (shape, guess) = (request.problem.shape, first_guess(request, caps));
        let is_only_guessed = |one: &Self| matches!(one.sizing, Sizing::Whole | Sizing::Spread);
        // Shorter strips would leave most of a tall block empty.
        let is_sensible =
            |one: &&Self| (one.update != TALL || shape.rows > USUAL.rows()) && !is_only_guessed(one);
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
