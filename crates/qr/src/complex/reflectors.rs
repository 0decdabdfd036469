//! The blocked factorisation of a complex matrix, and products with its Q.

use std::ops::Range;

use gpu_core::pieces;
use kernwright_dense::algorithm::{
    ComplexFill, ComplexMarking, ComplexView, Diagonal, Form, Masked, Norm, Part, Recipe, Update,
};

use super::leaves::ComplexLeaves;
use super::panel::{ComplexPanel, Work};
use crate::families::blocked::reflector::{BlockReflector, Workspace};

/// Up to so many rows, one launch factors a panel.
const SHORT_ROWS: usize = 256;
/// The reflectors of a block, in such a matrix and in a taller one.
const SHORT_BLOCK: usize = 32;
const TALL_BLOCK: usize = 64;

/// The reflectors below the diagonal of a complex H.
pub(crate) struct ComplexReflectors {
    /// Stacked.
    h: Part,
    /// Stacked, as one column.
    tau: Part,
}

/// Where a block reflector is made. V, T and the Gram matrix are embedded.
#[derive(Clone, Copy)]
struct Room {
    v: Part,
    t: Part,
    gram: Part,
    partials: Part,
}

impl ComplexReflectors {
    /// Takes copies of a finished H, and of the row `tau`.
    pub(crate) fn given(recipe: &mut Recipe, h: Part, tau: Part) -> Self {
        let [own_h, own_tau] = [recipe.stacked(h.height, tau.width), recipe.stacked(tau.width, 1)];
        recipe.copy_complex(h, own_h, ComplexFill::PLAIN);
        recipe.copy_complex(tau.transposed(), own_tau, ComplexFill::PLAIN);
        Self { h: own_h.part, tau: own_tau.part }
    }

    /// Factors the stacked temporary `h` in place. Returns the fill that takes its R back to the scale of A too.
    pub(crate) fn factor(recipe: &mut Recipe, h: Part) -> (Self, ComplexFill) {
        let (view, peaks) = (ComplexView::stacked(h), recipe.temporary(1, h.width));
        let own = Self { h, tau: recipe.stacked(view.height.min(view.width), 1).part };
        let by_peaks = |marking| ComplexFill::PLAIN.marked(marking, peaks.transposed().into());
        recipe.norms(h, peaks, Norm::Peak);
        recipe.copy_complex(view, view, by_peaks(ComplexMarking::ToUnit));
        own.factor_by_blocks(recipe);
        (own, by_peaks(ComplexMarking::UpperFromUnit))
    }

    pub(crate) fn tau(&self) -> ComplexView {
        ComplexView::stacked(self.tau)
    }

    fn count(&self) -> usize {
        self.tau.height / 2
    }

    fn is_short(&self) -> bool {
        self.h.height / 2 <= SHORT_ROWS
    }

    fn block_size(&self) -> usize {
        if self.is_short() { SHORT_BLOCK } else { TALL_BLOCK }
    }

    /// As the real `blocked` family does it, with a look-ahead of one.
    fn factor_by_blocks(&self, recipe: &mut Recipe) {
        let (h, size) = (self.h, self.block_size());
        let panel = |recipe: &mut Recipe, own: &Range<usize>, end: usize| {
            let (c, tau) = (
                h.rows(2 * own.start..h.height).columns(own.start..end),
                self.tau.rows(2 * own.start..2 * own.end),
            );
            match ComplexLeaves::new(recipe, c, tau).filter(|_| !self.is_short()) {
                Some(leaves) => recipe.add(leaves),
                None => recipe.add(ComplexPanel { c, tau, work: Work::Factor }),
            }
        };
        if h.is_empty() {
            return;
        }
        if h.width <= size {
            return panel(recipe, &(0..self.count()), h.width);
        }
        let (rooms, work) = (self.rooms(recipe), self.workspace(recipe, h.width));
        let ahead = work.with_room(recipe.room_for_partials(h.height * h.width / 8));
        for (own, &room) in pieces(0..self.count(), size).zip(rooms.iter().cycle()) {
            let next = own.end..h.width.min(own.end + size);
            let block = recipe.urgently(|recipe| {
                panel(recipe, &own, own.end);
                let block = (!next.is_empty()).then(|| self.block(recipe, own, room))?;
                block.apply(recipe, h.columns(next.clone()), true, ahead.columns(next.clone()));
                Some(block)
            });
            if let Some(block) = block {
                block.apply(recipe, h.columns(next.end..h.width), true, work.columns(next.end..h.width));
            }
        }
    }

    /// The stacked `c` becomes Q C, or Q^H C.
    pub(crate) fn apply(&self, recipe: &mut Recipe, c: Part, adjoint: bool) {
        self.apply_from(recipe, c, adjoint, |_| 0);
    }

    /// Makes `q` the first columns of Q, stacked.
    pub(crate) fn form(&self, recipe: &mut Recipe, q: Part) {
        recipe.complex_identity(ComplexView::stacked(q), None);
        // The identity's columns before a block are still zero from its first row down.
        self.apply_from(recipe, q, false, |block| block.start.min(q.width));
    }

    /// Each block is applied to the columns of `c` from its `first_column` on.
    fn apply_from(
        &self,
        recipe: &mut Recipe,
        c: Part,
        adjoint: bool,
        first_column: impl Fn(&Range<usize>) -> usize,
    ) {
        if self.count() == 0 || c.is_empty() {
            return;
        }
        if self.count() <= SHORT_BLOCK && self.is_short() {
            return recipe.add(ComplexPanel { c, tau: self.tau, work: Work::Apply { h: self.h, adjoint } });
        }
        let (rooms, work) = (self.rooms(recipe), self.workspace(recipe, c.width));
        let mut blocks: Vec<_> = pieces(0..self.count(), self.block_size()).collect();
        if !adjoint {
            blocks.reverse();
        }
        for (own, &room) in blocks.into_iter().zip(rooms.iter().cycle()) {
            let columns = first_column(&own)..c.width;
            self.block(recipe, own, room).apply(
                recipe,
                c.columns(columns.clone()),
                adjoint,
                work.columns(columns),
            );
        }
    }

    fn workspace(&self, recipe: &mut Recipe, columns: usize) -> Workspace {
        let side = 2 * self.block_size().min(self.count());
        Workspace::new(recipe, side, columns, self.h.height * columns.max(side) / 8)
    }

    /// Up to two, so that one block can be made while the last is applied.
    fn rooms(&self, recipe: &mut Recipe) -> Vec<Room> {
        let (height, side) = (self.h.height, 2 * self.block_size().min(self.count()));
        let room = |_| Room {
            v: recipe.temporary(height, side),
            t: recipe.temporary(side, side),
            gram: recipe.temporary(side, side),
            partials: recipe.room_for_partials(height * side / 4),
        };
        (0..self.count().div_ceil(self.block_size()).min(2)).map(room).collect()
    }

    /// With D = diag(tau) and N the strict upper triangle of V^H V, T solves (I + D N) T = D.
    fn block(&self, recipe: &mut Recipe, own: Range<usize>, room: Room) -> BlockReflector {
        let (top, side) = (2 * own.start, 0..2 * own.len());
        let taus = ComplexView::stacked(self.tau.rows(top..2 * own.end));
        let stored = ComplexView::stacked(self.h.rows(top..self.h.height).columns(own));
        let v = room.v.rows(top..self.h.height).columns(side.clone());
        let [t, gram] = [room.t, room.gram].map(|part| part.rows(side.clone()).columns(side.clone()));
        let unit_lower = ComplexFill { form: Form::Lower, diagonal: Diagonal::Ones, ..ComplexFill::PLAIN };
        let d_n = ComplexFill { diagonal: Diagonal::Zeros, ..ComplexFill::UPPER }
            .marked(ComplexMarking::RowFactors, taus);
        recipe.copy_complex(stored, ComplexView::embedded(v), unit_lower);
        recipe.complex_identity(ComplexView::embedded(t), d_n.marks);
        recipe.multiply(gram, Update::Assign, v.transposed(), v, Some(room.partials));
        recipe.copy_complex(ComplexView::embedded(gram), ComplexView::embedded(gram), d_n);
        recipe.solve(Masked { unit: true, ..Masked::upper(gram) }, t, None);
        BlockReflector::embedded(top, v, t)
    }
}
