//! The ways to run a factorisation on a device, best guess first.

use std::fmt;

use gpu_core::{Capabilities, Error, Result};

use crate::plan::portable::Portable;
use crate::plan::strips::{Block, Strips};
use crate::{Options, Problem};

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
    for chunk_rows in [1024, 256] {
        offer(Method::Portable(Portable { chunk_rows }));
    }
    list
}

fn strip_methods(problem: &Problem, caps: &Capabilities) -> Vec<Strips> {
    let crowded = problem.shape.batch >= caps.multiprocessors as usize;
    let blocks = [(8, 4), (8, 2), (4, 8), (8, 8), (4, 4)].map(|(warps, tiles)| Block { warps, tiles });
    let mut list = Vec::new();
    for factor in blocks {
        for branches in [2, 1, 4] {
            list.push(Strips { factor, update: factor, depth: None, branches });
        }
        for update in [blocks[0], blocks[2], blocks[3]] {
            for depth in [4, 2, 8] {
                list.push(Strips { factor, update, depth: Some(depth), branches: 1 });
            }
        }
    }
    list.sort_by_key(|strips| strips.depth.is_some() == crowded);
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
