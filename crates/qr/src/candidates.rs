//! The ways to run a factorisation, and which is likely to be fastest.

use std::fmt;

use gpu_core::{Capabilities, ElementType};

use crate::plan::packed;
use crate::plan::portable::{Portable, Products};
use crate::plan::strips::Strips;
use crate::plan::team::Block;
use crate::{Accuracy, Problem, Shape};

/// One way to run a factorisation. Its name is its `Display` form, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Candidate(pub(crate) Method);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Method {
    Portable(Portable),
    Strips(Strips),
    Packed,
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self.0 {
            Method::Portable(portable) => portable.to_string(),
            Method::Strips(strips) => strips.to_string(),
            Method::Packed => "packed".into(),
        })
    }
}

const SLIM: Block = block(8, 2);
const USUAL: Block = block(8, 4);
const TALL: Block = block(8, 8);
const ROOMY: Block = block(6, 6);
const BROAD: Block = block(16, 4);

const fn block(warps: usize, tiles: usize) -> Block {
    Block { warps, tiles }
}

const fn left(factor: Block, branches: usize) -> Candidate {
    Candidate(Method::Strips(Strips {
        factor,
        update: factor,
        depth: None,
        branches,
        single: false,
        wide: false,
    }))
}

const fn ahead(factor: Block, update: Block, depth: usize) -> Candidate {
    Candidate(Method::Strips(Strips {
        factor,
        update,
        depth: Some(depth),
        branches: 1,
        single: false,
        wide: false,
    }))
}

const fn single(candidate: Candidate) -> Candidate {
    match candidate.0 {
        Method::Strips(strips) => Candidate(Method::Strips(Strips { single: true, ..strips })),
        _ => candidate,
    }
}

/// No estimate says when these are the fastest, so only the tuner chooses them.
const fn wide(factor: Block, depth: usize) -> Candidate {
    Candidate(Method::Strips(Strips {
        factor,
        update: factor,
        depth: Some(depth),
        branches: 1,
        single: false,
        wide: true,
    }))
}

const fn chunked(chunk_rows: usize, products: Products) -> Candidate {
    Candidate(Method::Portable(Portable { chunk_rows, products }))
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

/// Every candidate, on any device.
pub(crate) const ALL: &[Candidate] = &[
    left(USUAL, 2),
    left(BROAD, 2),
    left(ROOMY, 2),
    left(block(4, 6), 2),
    left(block(12, 6), 2),
    ahead(SLIM, USUAL, 4),
    ahead(USUAL, USUAL, 4),
    ahead(BROAD, BROAD, 4),
    ahead(SLIM, USUAL, 8),
    ahead(USUAL, USUAL, 8),
    ahead(BROAD, BROAD, 8),
    ahead(SLIM, TALL, 8),
    wide(USUAL, 1),
    wide(USUAL, 4),
    single(left(USUAL, 2)),
    single(ahead(USUAL, USUAL, 8)),
    Candidate(Method::Packed),
    chunked(1024, Products::SplitMfma),
    chunked(256, Products::SplitMfma),
    chunked(1024, Products::Mfma),
    chunked(256, Products::Mfma),
    chunked(1024, Products::Plain),
    chunked(512, Products::Plain),
    chunked(256, Products::Plain),
    chunked(128, Products::Plain),
];

impl Candidate {
    /// What it comes to on `problem`, if the device can run it. Several may come to the same.
    pub(crate) fn fitted(self, problem: &Problem, caps: &Capabilities) -> Option<Method> {
        let (shape, is_f32) = (problem.shape, problem.element == ElementType::F32);
        match self.0 {
            Method::Strips(strips) => strips.fitted(shape, caps).filter(|_| is_f32).map(Method::Strips),
            Method::Portable(portable) => (portable.fits(shape, caps)
                && (is_f32 || portable.products == Products::Plain))
                .then_some(self.0),
            Method::Packed => packed::fits(shape, 0).then_some(self.0),
        }
    }

    /// Whether its results are sure to be within the bound of `accuracy`.
    #[doc(hidden)]
    pub fn meets(self, accuracy: Accuracy) -> bool {
        accuracy == Accuracy::Fast
            || match self.0 {
                Method::Strips(strips) => !strips.single,
                Method::Portable(portable) => portable.products != Products::SplitMfma,
                Method::Packed => true,
            }
    }
}

/// The distinct candidates worth trying for `problem` on a device with `caps`, best guess first.
pub fn candidates(problem: &Problem, accuracy: Accuracy, caps: &Capabilities) -> Vec<Candidate> {
    let (shape, accuracy) = (problem.shape, problem.attainable(accuracy));
    // Shorter strips would leave most of a tall block empty.
    let sensible = |candidate: &Candidate| match candidate.0 {
        Method::Strips(strips) => strips.update != TALL || shape.rows > USUAL.warps * USUAL.warp_rows(),
        _ => true,
    };
    let mut methods = std::collections::HashSet::new();
    let offered =
        [best_guess(problem, accuracy, caps)].into_iter().chain(ALL.iter().copied().filter(sensible));
    offered
        .filter(|candidate| candidate.meets(accuracy))
        .filter(|candidate| candidate.fitted(problem, caps).is_some_and(|method| methods.insert(method)))
        .collect()
}

fn best_guess(problem: &Problem, accuracy: Accuracy, caps: &Capabilities) -> Candidate {
    let Shape { batch, rows, columns } = problem.shape;
    // The warps that one strip of every matrix would put on each multiprocessor.
    let load = |block: Block| {
        batch as f64 * rows.div_ceil(block.warp_rows()) as f64 / f64::from(caps.multiprocessors.max(1))
    };
    // Single products leave an error that the check accepts only from about this height, and repay the
    // check only where updates outweigh the chain of factoring launches.
    let attempts = accuracy == Accuracy::Fast && rows.min(columns) >= 1280 && load(USUAL) >= 6.0;
    // On a full device throughput counts, and the fewest passes win. Short of that the chain does, and
    // slim blocks shorten it while they all fit at once.
    let strips = match LEFT.iter().find(|(most, _)| rows <= *most).filter(|_| load(USUAL) >= 12.0) {
        Some(&(_, block)) => left(block, 2),
        None if attempts => single(ahead(USUAL, USUAL, 8)),
        None => {
            let depth = if columns > 3072 || load(USUAL) >= 6.0 { 8 } else { 4 };
            ahead(if load(SLIM) <= 6.0 { SLIM } else { USUAL }, USUAL, depth)
        }
    };
    // Short chunks spread the updates of a few matrices over more blocks, at the cost of a second launch.
    let blocks = |chunk_rows: usize| {
        batch.saturating_mul(columns.div_ceil(128)).saturating_mul(rows.div_ceil(2 * chunk_rows))
    };
    let chunk_rows =
        [1024, 512, 256].into_iter().find(|&chunk_rows| blocks(chunk_rows) >= 400).unwrap_or(128);
    let mfma_rows = if chunk_rows > 256 { 1024 } else { 256 };
    [
        strips,
        Candidate(Method::Packed),
        chunked(mfma_rows, Products::SplitMfma),
        chunked(mfma_rows, Products::Mfma),
    ]
    .into_iter()
    // A thread for each column is slow unless there are many matrices.
    .filter(|candidate| candidate.0 != Method::Packed || batch >= 512 || columns <= 8)
    .find(|candidate| candidate.meets(accuracy) && candidate.fitted(problem, caps).is_some())
    .unwrap_or(chunked(chunk_rows, Products::Plain))
}
