//! The reduction to tridiagonal form: panels in global memory, until what is left fits in shared memory.
//!
//! Reflector p has its implied 1 in row p, its *pivot*, and makes column p - 1 zero below that row. It is stored in
//! column p, and reflector 0 is the identity. So the matrix ends as the H of a QR factorisation whose Q is the one wanted.

use gpu_core::pieces;
use kernwright_dense::algorithm::{Part, Recipe, Update};

use super::panel::{ExchangeLayout, PANEL, Panel};
use super::tail::{Tail, most_order};

/// The update of the lower triangle goes in up to so many products, each of a multiple of so many columns.
const MOST_STRIPES: usize = 6;
const STRIPE_UNIT: usize = 128;

/// What the reduction works on and gives. Each is a whole temporary, but for the padding of `work`.
#[derive(Clone, Copy)]
pub(crate) struct Reduced {
    /// The matrix's lower triangle, and then the reflectors.
    pub(crate) work: Part,
    pub(crate) tau: Part,
    /// One row: the diagonal, and then the entry to the left of each diagonal one, which is 0 for the first.
    pub(crate) tridiagonal: Part,
}

pub(crate) fn tridiagonalise(recipe: &mut Recipe, reduced: Reduced) {
    let (work, n) = (reduced.work, reduced.work.width);
    let most = recipe.caps.as_ref().map_or(n, |caps| most_order(caps, recipe.real));
    let tail_start = n.saturating_sub(most).next_multiple_of(PANEL);
    if tail_start == 0 {
        return recipe.add(Tail { reduced, order: n, column: None });
    }
    let layout = ExchangeLayout::new(n);
    let (panel, exchange) = (recipe.temporary(layout.rows(), 3 * PANEL), recipe.temporary(1, layout.stride));
    for pivots in pieces(0..tail_start, PANEL) {
        recipe.add(Panel { reduced, panel, exchange, first_pivot: pivots.start });
        let stripe = (n - pivots.end).div_ceil(MOST_STRIPES).next_multiple_of(STRIPE_UNIT);
        for columns in pieces(pivots.end..n, stripe) {
            let v_w = panel.rows(columns.start..n).columns(0..2 * PANEL);
            let w_v = panel.rows(columns.clone()).columns(PANEL..3 * PANEL);
            let target = work.rows(columns.start..n).columns(columns);
            recipe.multiply(target, Update::Subtract, v_w, w_v.transposed(), None);
        }
    }
    // An even pivot's column is the first thing in the exchange.
    recipe.add(Tail { reduced, order: n - tail_start, column: Some(exchange.columns(tail_start..n)) });
}
