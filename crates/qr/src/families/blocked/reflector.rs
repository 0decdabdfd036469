//! Block reflectors, I - V T V^T (Schreiber and Van Loan, 1989), made and applied by dense products.

use std::ops::Range;

use kernwright_dense::algorithm::{Masked, Part, Recipe, Update};

use super::t_factor::{DiagonalOfT, SIDE};

/// The reflectors of a block, for so many of this length. A larger block passes over C less often, but its products with
/// T and with the zeros above V's diagonal cost more.
pub(crate) fn block_size(rows: usize, count: usize) -> usize {
    let size = match rows {
        ..512 => SIDE,
        512..2048 => 2 * SIDE,
        _ if count < 1024 => 2 * SIDE,
        _ => 4 * SIDE,
    };
    size.min(count)
}

/// Where V^T C and its product with T go.
#[derive(Clone, Copy)]
pub(crate) struct Workspace {
    w: Part,
    y: Part,
    room: Part,
}

impl Workspace {
    /// For blocks of this `size`, a C of so many `columns`, and at most so many `partials`.
    pub(crate) fn new(recipe: &mut Recipe, size: usize, columns: usize, partials: usize) -> Self {
        Self {
            w: recipe.temporary(size, columns),
            y: recipe.temporary(size, columns),
            room: recipe.room_for_partials(partials),
        }
    }

    /// The part for some `columns` of C, which can be in use beside the others.
    pub(crate) fn columns(self, columns: Range<usize>) -> Self {
        Self { w: self.w.columns(columns.clone()), y: self.y.columns(columns), ..self }
    }

    pub(crate) fn with_room(self, room: Part) -> Self {
        Self { room, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct BlockReflector {
    /// The row at which V starts.
    top: usize,
    v: Part,
    /// Upper triangular. What lies below its diagonal is scratch.
    pub(crate) t: Part,
    /// Whether it stands for a complex one. T then has blocks of 2 x 2 on its diagonal, and zeros below them.
    is_embedded: bool,
}

impl BlockReflector {
    /// These `reflectors` of `h`, whose T is already in `t`.
    pub(super) fn with_t(h: Part, reflectors: Range<usize>, t: Part) -> Self {
        Self {
            top: reflectors.start,
            v: h.rows(reflectors.start..h.height).columns(reflectors),
            t,
            is_embedded: false,
        }
    }

    /// A complex one from row `top` down, for matrices that are stacked.
    pub(crate) fn embedded(top: usize, v: Part, t: Part) -> Self {
        Self { top, v, t, is_embedded: true }
    }

    /// The same, with the steps that make T from V^T V.
    pub(crate) fn new(
        recipe: &mut Recipe,
        h: Part,
        tau: Part,
        reflectors: Range<usize>,
        t: Part,
        room: Part,
    ) -> Self {
        let block = Self::with_t(h, reflectors.clone(), t);
        let v = Masked::unit_lower(block.v);
        recipe.multiply(t, Update::Assign, v.transposed(), v, Some(room));
        recipe.add(DiagonalOfT { t, tau: tau.columns(reflectors) });
        join(recipe, t);
        block
    }

    /// Applies it, or its transpose, to the rows of `c` from its top down.
    pub(crate) fn apply(&self, recipe: &mut Recipe, c: Part, transposed: bool, work: Workspace) {
        let (c, w) = (c.rows(self.top..c.height), work.w.rows(0..self.t.width));
        recipe.multiply(w, Update::Assign, Masked::unit_lower(self.v).transposed(), c, Some(work.room));
        self.subtract(recipe, c, transposed, work);
    }

    /// Applies it to a `q` that is the identity times the blocks after this one.
    pub(crate) fn grow_q(&self, recipe: &mut Recipe, q: Part, work: Workspace) {
        let (size, c) = (self.t.width, q.rows(self.top..q.height).columns(self.top..q.width));
        let work = work.columns(0..c.width);
        let (w, own, below, later) = (work.w.rows(0..size), 0..size, size..c.height, size..c.width);
        // Its own columns are still those of the identity, and its own rows of the later ones are still zero.
        let top_of_v = Masked::unit_lower(self.v.rows(own.clone())).transposed();
        recipe.multiply(
            w.columns(own.clone()),
            Update::Assign,
            top_of_v,
            c.rows(own.clone()).columns(own),
            None,
        );
        let rest_of_v = self.v.rows(below.clone()).transposed();
        recipe.multiply(
            w.columns(later.clone()),
            Update::Assign,
            rest_of_v,
            c.rows(below).columns(later),
            Some(work.room),
        );
        self.subtract(recipe, c, false, work);
    }

    /// C -= V T W, or the same with T^T.
    fn subtract(&self, recipe: &mut Recipe, c: Part, transposed: bool, work: Workspace) {
        let [w, y] = [work.w, work.y].map(|part| part.rows(0..self.t.width));
        let t = if self.is_embedded { self.t.into() } else { Masked::upper(self.t) };
        recipe.multiply(y, Update::Assign, if transposed { t.transposed() } else { t }, w, None);
        recipe.multiply(c, Update::Subtract, Masked::unit_lower(self.v), y, None);
    }
}

/// Finishes a T whose diagonal blocks are made, and which has V^T V above them: T12 = -T1 (V1^T V2) T2.
fn join(recipe: &mut Recipe, t: Part) {
    if t.width <= SIDE {
        return;
    }
    let middle = (t.width / 2).next_multiple_of(SIDE);
    let block = |rows: &Range<usize>, columns: &Range<usize>| t.rows(rows.clone()).columns(columns.clone());
    let (first, second) = (&(0..middle), &(middle..t.width));
    let (t1, t2, t12, spare) =
        (block(first, first), block(second, second), block(first, second), block(second, first).transposed());
    join(recipe, t1);
    join(recipe, t2);
    recipe.multiply(spare, Update::Assign, t12, Masked::upper(t2), None);
    recipe.multiply(t12, Update::AssignNegated, Masked::upper(t1), spare, None);
}
