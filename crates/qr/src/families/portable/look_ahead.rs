//! Updates on AMD's matrix cores with a look-ahead of one: the next strip is updated first, and is factored while the
//! strips after it are being updated.

use std::ops::Range;

use gpu_core::{ElementType, Launch, Plan, Scratch};

use super::grid::Batch;
use super::update::Updates;
use crate::Shape;
use crate::families::planner::WIDTH;

pub(super) struct LookAhead {
    /// The scratch of the chain of panels, which has only one strip in hand.
    chain: Updates,
    /// That of the later strips. The two trade their T after each panel.
    later: Updates,
    /// The last launch of the chain, if it is not the plan's last, and the last on the later strips.
    chain_end: Option<usize>,
    later_end: Option<usize>,
}

fn one_strip(shape: Shape) -> Shape {
    Shape { columns: WIDTH, ..shape }
}

impl LookAhead {
    pub(super) fn new(
        plan: &mut Plan,
        scratch: &mut Scratch,
        real: ElementType,
        shape: Shape,
        later: Updates,
    ) -> Self {
        let chain = Updates::new(plan, scratch, real, one_strip(shape), later.chunk_rows);
        Self { chain, later, chain_end: None, later_end: None }
    }

    /// What [`new`](Self::new) takes for each matrix.
    pub(super) fn bytes_each(real: ElementType, shape: Shape, chunk_rows: usize) -> usize {
        Updates::bytes_each(real, one_strip(shape), chunk_rows)
    }

    /// Adds the launches of a panel, which need only the chain.
    pub(super) fn factor(&mut self, batch: &mut Batch<'_>, panel: impl FnOnce(&mut Batch<'_>, Updates)) {
        let first = batch.plan.launches.len();
        panel(batch, self.chain);
        if let Some(end) = self.chain_end.take() {
            batch.plan.launches[first].after = vec![end];
        }
    }

    /// Applies the last panel's `reflectors` to these `columns`.
    pub(super) fn apply(
        &mut self,
        batch: &mut Batch<'_>,
        reflectors: &Range<usize>,
        columns: Range<usize>,
        split: bool,
    ) {
        if columns.is_empty() {
            return;
        }
        let (first, middle) = (batch.plan.launches.len(), columns.end.min(columns.start + WIDTH));
        self.chain.apply_by_mfma(batch, reflectors, columns.start..middle, split);
        self.precede(&mut batch.plan.launches[first]);
        if middle < columns.end {
            let second = batch.plan.launches.len();
            self.later.with_t_of(self.chain).apply_by_mfma(batch, reflectors, middle..columns.end, split);
            batch.plan.launches[second].after = batch.plan.launches[first].after.clone();
            (self.chain_end, self.later_end) = (Some(second - 1), Some(batch.plan.launches.len() - 1));
        }
        (self.chain, self.later) = (self.chain.with_t_of(self.later), self.later.with_t_of(self.chain));
    }

    /// Has `launch` follow all the updates so far.
    pub(super) fn precede(&self, launch: &mut Launch) {
        launch.after.extend(self.chain_end.into_iter().chain(self.later_end));
        launch.after.sort_unstable();
        launch.after.dedup();
    }
}
