//! The ways to run a factorisation on a device, best guess first.

use std::fmt;

use gpu_core::{Capabilities, Error, Result};

use crate::plan::portable::Portable;
use crate::plan::strips::{Block, Strips};
use crate::{Options, Problem, Shape};

/// One way to run a factorisation. Its name is its `Display` form, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Candidate(pub(crate) Method);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Portable(Portable),
    Strips(Strips),
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            Method::Portable(portable) => portable.to_string(),
            Method::Strips(strips) => strips.to_string(),
        })
    }
}

/// Every candidate that can run `problem` on a device with `caps`. The first is the default.
pub fn candidates(problem: &Problem, caps: &Capabilities) -> Vec<Candidate> {
    let mut list = Vec::new();
    let mut offer = |method| {
        if !list.contains(&Candidate(method)) {
            list.push(Candidate(method));
        }
    };
    for strips in strip_methods(problem, caps) {
        if let Some(strips) = strips.fitted(problem.shape, caps) {
            offer(Method::Strips(strips));
        }
    }
    // Short chunks spread a few tall matrices over more blocks, at a launch for every column.
    let spread = problem.shape.batch < 32 && problem.shape.rows > 1024;
    for chunk_rows in if spread { [256, 1024] } else { [1024, 256] } {
        offer(Method::Portable(Portable { chunk_rows }));
    }
    list
}

fn strip_methods(problem: &Problem, caps: &Capabilities) -> Vec<Strips> {
    const SLIM: Block = Block { warps: 8, tiles: 2 };
    const USUAL: Block = Block { warps: 8, tiles: 4 };
    const TALL: Block = Block { warps: 8, tiles: 8 };
    let Shape { batch, rows, columns } = problem.shape;
    let warps = |block: Block| batch.saturating_mul(rows.div_ceil(block.warp_rows()));
    let multiprocessors = caps.multiprocessors as usize;
    let left = |factor, branches| Strips { factor, update: factor, depth: None, branches };
    let ahead = |factor, update, depth| Strips { factor, update, depth: Some(depth), branches: 1 };

    // With two full blocks on every multiprocessor, throughput counts and the fewest passes win. Short
    // of that the chain of factoring launches does, and slim blocks shorten it while they all fit at once.
    let factor = if warps(SLIM) <= SLIM.warps * multiprocessors { SLIM } else { USUAL };
    let best = match warps(USUAL) >= 2 * USUAL.warps * multiprocessors {
        true => left(USUAL, 2),
        false => ahead(factor, USUAL, if columns > 1024 { 8 } else { 4 }),
    };
    let mut list = vec![best, left(USUAL, 2), left(SLIM, 1)];
    for depth in [4, 8] {
        list.extend([ahead(SLIM, USUAL, depth), ahead(USUAL, USUAL, depth)]);
    }
    // Shorter strips would leave most of a tall block empty.
    if rows > USUAL.warps * USUAL.warp_rows() {
        list.extend([ahead(SLIM, TALL, 8), ahead(TALL, TALL, 4)]);
    }
    list
}

/// The candidate that `options` ask for.
pub(crate) fn choose(problem: &Problem, caps: &Capabilities, options: &Options) -> Result<Candidate> {
    /// The batch that reproducible runs are planned for.
    const NOMINAL_BATCH: usize = 32;
    let problem = if options.reproducible { problem.with_batch(NOMINAL_BATCH) } else { *problem };
    let list = candidates(&problem, caps);
    let Some(name) = &options.candidate else { return Ok(list[0]) };
    list.iter().copied().find(|candidate| candidate.to_string() == *name).ok_or_else(|| {
        let names: Vec<_> = list.iter().map(Candidate::to_string).collect();
        Error::InvalidArgument(format!("QR has no candidate `{name}` here; it has {}", names.join(", ")))
    })
}
