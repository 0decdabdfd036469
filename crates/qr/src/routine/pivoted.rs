//! QR with column pivoting, and the least-norm solution of a system of any rank, as steps.
//!
//! The pivots are found on a copy, which for a tall matrix is its R. A P is then factored as any other matrix is.
//!
//! With the rows of R from the rank on set to zero, P^T x is the least-norm solution of R y = Q^T b, which is a wide
//! system. Each row that is dropped gets an unknown of its own, so that no size depends on the rank.

use gpu_core::{ElementType, Result};
use kernwright_dense::algorithm::{Fill, Marking, Masked, Norm, Part, Recipe, Update};

use super::least_squares::{SideNotes, System};
use super::settings::Form;
use super::writer::Writer;
use crate::steps::{Permute, Rank, Reflectors, Verdict, search_by_cholesky, search_pivots};

/// Finds the `permutation` of `columns`, which are a whole temporary, and returns their peaks. If they embed a complex
/// matrix and are `paired`, it is that of the complex columns.
pub(super) fn find_pivots(
    writer: &mut Writer<'_>,
    columns: Part,
    permutation: Part,
    paired: bool,
    rcond: f64,
) -> Result<Part> {
    let (rows, n) = (columns.height, columns.width);
    let peaks = writer.recipe.temporary(1, n);
    writer.recipe.norms(columns, peaks, Norm::Peak);
    if (1..=n).contains(&rows) && search_by_cholesky(writer.recipe, columns, permutation, paired, rcond) {
        return Ok(peaks);
    }
    // A matrix with no rows has its columns in their order, as one with a row of zeros has.
    let [peak, work] = [(1, 1), (rows.min(n).max(1 + usize::from(paired)), n)]
        .map(|(rows, columns)| writer.recipe.temporary(rows, columns));
    let mut source = (columns, Fill::default());
    if rows > n {
        let h = writer.recipe.temporary(rows, n);
        writer.recipe.copy(columns, h, Fill::default());
        source = (writer.factor_in_place(h)?.0, Fill { upper: true, ..Fill::default() });
    }
    let recipe = &mut *writer.recipe;
    recipe.norms(peaks.transposed(), peak, Norm::Peak);
    recipe.copy(source.0, work, Fill { marks: Some((Marking::Level, peak)), ..source.1 });
    if n > 0 {
        search_pivots(recipe, work, permutation, paired, rcond);
    }
    Ok(peaks)
}

/// Finds the `permutation`, and returns A P and the peaks of A's columns.
fn permuted(writer: &mut Writer<'_>, a: Part, permutation: Part, rcond: f64) -> Result<(Part, Part)> {
    let [source, to] = [(); 2].map(|()| writer.recipe.temporary(a.height, a.width));
    writer.recipe.copy(a, source, Fill::default());
    let peaks = find_pivots(writer, source, permutation, false, rcond)?;
    if !a.is_empty() {
        writer.recipe.add(Permute { source, to, permutation, scatters: false });
    }
    Ok((to, peaks))
}

/// Finds the `rank` of the R in `h`. Returns marks that keep the columns below it, and marks that keep the others.
/// If it stands for a complex matrix, its columns count in pairs.
pub(super) fn find_rank(recipe: &mut Recipe, h: Part, rank: Part, rcond: f64, paired: bool) -> (Part, Part) {
    let k = h.height.min(h.width);
    // An empty matrix has the rank of a zero.
    let (mut r, marks) = (h.rows(0..k).columns(0..k), recipe.temporary(1, 2 * k.max(1)));
    if k == 0 {
        r = recipe.temporary(1, 1);
        recipe.fill(r, Fill::default());
    }
    recipe.add(Rank { r, marks, rank, rcond, paired });
    (marks.columns(0..k), marks.columns(k..2 * k))
}

pub(super) fn qr(
    writer: &mut Writer<'_>,
    a: Part,
    [q, r, permutation, rank]: [Part; 4],
    form: Form,
    rcond: f64,
) -> Result<()> {
    let (permuted, _) = permuted(writer, a, permutation, rcond)?;
    writer.qr(permuted, q, r, form)?;
    find_rank(writer.recipe, r, rank, rcond, false);
    Ok(())
}

pub(super) fn least_norm(
    writer: &mut Writer<'_>,
    system: System,
    rank: Part,
    rcond: f64,
    paired: bool,
) -> Result<()> {
    let System { a, b, x, residuals, status, .. } = system;
    let (rows, n, k, sides) = (a.height, a.width, a.height.min(a.width), b.width);
    let permutation = writer.recipe.temporary_of(ElementType::I32, 1, n);
    let (permuted, peaks) = permuted(writer, a, permutation, rcond)?;
    let (h, tau) = writer.factor_in_place(permuted)?;
    let (keeps, drops) = find_rank(writer.recipe, h, rank, rcond, paired);
    let (r, stacked) = (h.rows(0..k), writer.recipe.temporary(k + n, k));
    writer.recipe.fill(stacked.rows(0..k), Fill { diagonal: 1.0, ..Fill::marked(Marking::Guard, drops) });
    writer.recipe.copy(r, stacked.rows(k..k + n).transposed(), Fill { upper: true, ..Fill::default() });
    writer.recipe.copy(stacked.rows(k..k + n), stacked.rows(k..k + n), Fill::marked(Marking::Guard, keeps));
    let (second_h, second_tau) = writer.factor_in_place(stacked)?;

    let recipe = &mut *writer.recipe;
    let [c, y, solution] = [rows, k + n, n].map(|rows| recipe.temporary(rows, sides));
    let notes = SideNotes::load(recipe, b, c);
    Reflectors::new(recipe, h, tau).apply_once(recipe, c, true);
    recipe.copy(c.rows(0..k).transposed(), y.transposed(), Fill::marked(Marking::Guard, keeps));
    recipe.solve(Masked::upper(second_h.rows(0..k)).transposed(), y.rows(0..k), None);
    Reflectors::new(recipe, second_h, second_tau).apply_once(recipe, y, false);
    let y = y.rows(k..k + n);
    recipe.multiply(c.rows(0..k), Update::Subtract, Masked::upper(r), y, None);
    if !y.is_empty() {
        recipe.add(Permute {
            source: y.transposed(),
            to: solution.transposed(),
            permutation,
            scatters: true,
        });
    }
    // With no columns there are no peaks, and the verdict needs a region all the same.
    let a_notes = if n > 0 { peaks } else { recipe.temporary(1, 1) };
    let verdict =
        Verdict { r: h.rows(0..0), a_notes, b_notes: notes.all, ridge_root: None, residuals, status, rcond };
    notes.finish(recipe, verdict, solution, c, x);
    Ok(())
}
