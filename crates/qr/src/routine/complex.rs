//! The routines on complex matrices, as steps.
//!
//! Least squares is the real routine on A embedded and B stacked, which has the same solution, residuals and condition.

use gpu_core::Result;
use kernwright_dense::algorithm::{ComplexFill, ComplexMarking, ComplexView, Form as Entries, Part, Recipe};

use super::least_squares::System;
use super::pivoted;
use super::settings::{Form, Product};
use super::writer::Writer;
use crate::complex::ComplexReflectors;
use crate::steps::Permute;

fn stack(recipe: &mut Recipe, from: Part, fill: ComplexFill) -> ComplexView {
    let stacked = recipe.stacked(from.height, from.width);
    recipe.copy_complex(from, stacked, fill);
    stacked
}

fn embed(recipe: &mut Recipe, from: Part) -> Part {
    let embedded = recipe.embedded(from.height, from.width);
    recipe.copy_complex(from, embedded, ComplexFill::PLAIN);
    embedded.part
}

pub(super) fn geqrf(recipe: &mut Recipe, a: Part, h: Part, tau: Part) {
    let own = stack(recipe, a, ComplexFill::PLAIN);
    let (reflectors, rescaled) = ComplexReflectors::factor(recipe, own.part);
    recipe.copy_complex(own, h, rescaled);
    recipe.copy_complex(reflectors.tau(), tau.transposed(), ComplexFill::PLAIN);
}

pub(super) fn qr(recipe: &mut Recipe, a: Part, q: Part, r: Part, form: Form) {
    let own = stack(recipe, a, ComplexFill::PLAIN);
    qr_of_stacked(recipe, own, q, r, form);
}

/// It factors `a` in place.
fn qr_of_stacked(recipe: &mut Recipe, a: ComplexView, q: Part, r: Part, Form { nonnegative, .. }: Form) {
    let ((reflectors, rescaled), own_q) =
        (ComplexReflectors::factor(recipe, a.part), recipe.stacked(q.height, q.width));
    let signs = nonnegative.then_some((ComplexMarking::RowPhases, a.diagonal()));
    recipe.copy_complex(a, r, ComplexFill { form: Entries::Upper, ..rescaled });
    if nonnegative {
        recipe.copy_complex(r, r, ComplexFill { marks: signs, ..ComplexFill::UPPER });
    }
    reflectors.form(recipe, own_q.part);
    recipe.copy_complex(
        own_q.transposed(),
        q.transposed(),
        ComplexFill { marks: signs, ..ComplexFill::PLAIN },
    );
}

pub(super) fn orgqr(recipe: &mut Recipe, h: Part, tau: Part, q: Part) {
    let own_q = recipe.stacked(q.height, q.width);
    ComplexReflectors::given(recipe, h, tau.columns(0..tau.width.min(q.width))).form(recipe, own_q.part);
    recipe.copy_complex(own_q, q, ComplexFill::PLAIN);
}

pub(super) fn ormqr(recipe: &mut Recipe, h: Part, tau: Part, from: Part, c: Part, product: Product) {
    // C Q is the adjoint of Q^H C^H.
    let conjugates = matches!(product, Product::CQ | Product::CQt);
    let [from, c] = [from, c].map(|part| if conjugates { part.transposed() } else { part });
    let fill = ComplexFill { conjugates, ..ComplexFill::PLAIN };
    let own = stack(recipe, from, fill);
    ComplexReflectors::given(recipe, h, tau).apply(
        recipe,
        own.part,
        matches!(product, Product::QtC | Product::CQ),
    );
    recipe.copy_complex(own, c, fill);
}

pub(super) fn pivoted_qr(
    writer: &mut Writer<'_>,
    a: Part,
    [q, r, permutation, rank]: [Part; 4],
    form: Form,
    rcond: f64,
) -> Result<()> {
    let embedded = embed(writer.recipe, a);
    pivoted::find_pivots(writer, embedded, permutation, true, rcond)?;
    let recipe = &mut *writer.recipe;
    let (source, permuted) = (stack(recipe, a, ComplexFill::PLAIN).part, recipe.stacked(a.height, a.width));
    if !a.is_empty() {
        recipe.add(Permute { source, to: permuted.part, permutation, scatters: false });
    }
    qr_of_stacked(recipe, permuted, q, r, form);
    let order = 0..a.height.min(a.width);
    let triangle = embed(recipe, r.rows(order.clone()).columns(order));
    pivoted::find_rank(recipe, triangle, rank, rcond, true);
    Ok(())
}

/// Has `solve` write the steps for the real counterpart of `system`.
pub(super) fn as_real(
    writer: &mut Writer<'_>,
    system: System,
    solve: impl FnOnce(&mut Writer<'_>, System) -> Result<()>,
) -> Result<()> {
    let (System { a, b, ridges, x, residuals, status }, recipe) = (system, &mut *writer.recipe);
    let (own_x, own_residuals) = (recipe.stacked(x.height, x.width), recipe.temporary(1, residuals.width));
    let real_parts = |ridges| {
        let real = recipe.temporary(1, 1);
        recipe.copy_complex(ridges, real, ComplexFill::PLAIN);
        real
    };
    let real = System {
        ridges: ridges.map(real_parts),
        a: if writer.is_broadcast { recipe.once(|recipe| embed(recipe, a)) } else { embed(recipe, a) },
        b: stack(recipe, b, ComplexFill::PLAIN).part,
        x: own_x.part,
        residuals: own_residuals,
        status,
    };
    solve(writer, real)?;
    writer.recipe.copy_complex(own_x, x, ComplexFill::PLAIN);
    writer.recipe.copy_complex(own_residuals, residuals, ComplexFill::PLAIN);
    Ok(())
}
