//! The choices that make one way of taking a matrix through the strip kernel.

use std::fmt;

use gpu_core::Capabilities;
use kernwright_dense::kernels::has_tensor_cores;

use super::cluster::{Block, Shrink};
use super::tail;
use crate::Shape;
use crate::families::planner::WIDTH;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Strips {
    /// The largest block to prefer for launches that factor.
    pub(crate) factor: Block,
    /// The same for those that only update.
    pub(crate) update: Block,
    /// The blocks of reflectors that a visit applies, or `None` for the left-looking order.
    pub(crate) depth: Option<usize>,
    /// The parts of the batch that run independently, so that one fills the gaps of another.
    pub(crate) branches: usize,
    pub(crate) sizing: Sizing,
}

/// How the blocks that hold a strip follow its height.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Sizing {
    /// They shrink for a short strip.
    Shrinking,
    /// They stay whole. Where the device has room to spare, many sizes then share one kernel.
    Whole,
    /// The strip is spread over the largest cluster, so that its time grows smoothly with its height.
    Spread,
    /// They take the whole device, whose registers still cannot hold the strip. The order is then left-looking.
    Tailed,
}

impl fmt::Display for Strips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { factor, update, .. } = self;
        match self.depth {
            None => write!(f, "left-{factor}")?,
            Some(depth) => write!(f, "ahead{depth}-{factor}-{update}")?,
        }
        f.write_str(match self.sizing {
            Sizing::Shrinking => "",
            Sizing::Whole => "-whole",
            Sizing::Spread => "-spread",
            Sizing::Tailed => "-tailed",
        })?;
        if self.branches > 1 { write!(f, "-split{}", self.branches) } else { Ok(()) }
    }
}

impl Strips {
    /// This method without the choices that make no difference to `shape`, if the device can run it.
    pub(crate) fn fitted(self, shape: Shape, caps: &Capabilities) -> Option<Self> {
        if !has_tensor_cores(caps) {
            return None;
        }
        if self.sizing == Sizing::Tailed {
            return tail::team(shape, caps).map(|_| self);
        }
        let method = match shape.columns.div_ceil(WIDTH) {
            0..=2 => Self { update: self.factor, depth: None, branches: 1, ..self },
            _ => self,
        };
        let rows = shape.rows.max(method.fewest_rows(shape.rows));
        let fitted = |block: Block| {
            let cluster = block.cluster(rows, method.shrink(), caps)?;
            // A block that the strip fills stays as asked, for the shorter strips that come later.
            Some(if method.shrink() == Shrink::Loose && rows >= block.rows() { block } else { cluster.block })
        };
        Some(Self { factor: fitted(method.factor)?, update: fitted(method.update)?, ..method })
    }

    /// The fewest rows that a launch makes room for, in a matrix of so many `rows`.
    pub(super) fn fewest_rows(self, rows: usize) -> usize {
        const LARGE_ROWS: usize = 384;
        /// Fetching the code of yet smaller blocks would cost a large matrix more than they save.
        const FEWEST_IN_LARGE: usize = 128;
        match rows {
            _ if self.sizing == Sizing::Whole => self.factor.rows(),
            ..=LARGE_ROWS => 0,
            _ => FEWEST_IN_LARGE,
        }
    }

    /// A left-looking launch always holds all the rows.
    pub(super) fn shrink(self) -> Shrink {
        match self.depth {
            Some(_) => Shrink::Loose,
            None if self.sizing == Sizing::Spread => Shrink::Spread,
            None => Shrink::Snug,
        }
    }
}
