//! Least squares as steps.
//!
//! It factors a tall matrix M: A if that is tall and A^T if it is wide, with sqrt(ridge) I above it. There the ridge's
//! rows keep their digits whether they outweigh A or not. Tall, x is R^-1 times the top of Q^T (0, b). Wide,
//! Q (R^-T b, 0) is -(A x - b) / sqrt(ridge), followed by x.

use gpu_core::Result;
use kernwright_dense::algorithm::{Fill, Marking, Masked, Norm, Part, Recipe, Update};

use super::settings::{Fit, rcond_or_default};
use super::writer::Writer;
use crate::Shape;
use crate::families::packed;
use crate::steps::{Factor, PROBES, PackedLstsq, Reflectors, Verdict};

/// A problem's inputs and outputs.
#[derive(Clone, Copy)]
pub(super) struct System {
    pub(super) a: Part,
    pub(super) b: Part,
    /// Each matrix's own ridge, if those are given.
    pub(super) ridges: Option<Part>,
    pub(super) x: Part,
    pub(super) residuals: Part,
    pub(super) status: Part,
}

/// What is made of A alone.
struct Factored {
    q: Reflectors,
    r: Part,
    /// The rows above A or its transpose.
    top: usize,
    ridge_root: Option<Part>,
    notes: Part,
}

pub(super) fn write(writer: &mut Writer<'_>, system: System, fit: Fit) -> Result<()> {
    let System { a, b, ridges, x, residuals, status } = system;
    let is_wide = a.height < a.width;
    let tall = if is_wide { a.transposed() } else { a };
    let rcond = rcond_or_default(fit.rcond, writer.recipe.real);
    let top = if fit.ridge > 0.0 || ridges.is_some() { tall.width } else { 0 };
    let (rows, is_shared) = (top + tall.height, writer.is_broadcast && ridges.is_none());
    let batch = if is_shared { writer.recipe.batch.min(1) } else { writer.recipe.batch };
    let shape = Shape::new(batch, rows, tall.width);
    let candidate = writer.choose(shape, true)?;
    let can_pass = (1..=packed::MOST_COLUMNS).contains(&b.width);
    if can_pass && (writer.is_packed(candidate) || writer.pack_systems(shape)) {
        let [tall, b] = [tall, b].map(|part| writer.widened(part));
        let ridges = ridges.map(|part| writer.widened(part));
        writer.recipe.add(PackedLstsq {
            tall,
            b,
            ridges,
            x,
            residuals,
            status,
            is_wide,
            top,
            ridge: fit.ridge,
            rcond,
        });
        return Ok(());
    }
    let factor = |recipe: &mut Recipe| {
        let (h, tau) = (recipe.temporary(rows, tall.width), recipe.temporary(1, tall.width));
        let ridge_root = (top > 0).then(|| damp(recipe, h.rows(0..top), fit.ridge, ridges));
        let source = if top == 0 && tall.element == h.element {
            tall
        } else {
            recipe.copy(tall, h.rows(top..h.height), Fill::default());
            h
        };
        recipe.add(Factor { a: source, h, tau, candidate });
        let r = h.rows(0..h.width);
        Factored {
            q: Reflectors::new(recipe, h, tau),
            r,
            top,
            ridge_root,
            notes: estimate_condition(recipe, r),
        }
    };
    let factored = if is_shared { writer.recipe.once(factor) } else { factor(writer.recipe) };
    solve(writer.recipe, system, &factored, rcond);
    Ok(())
}

/// Makes `rows` sqrt(ridge) I. Returns that root, apart.
fn damp(recipe: &mut Recipe, rows: Part, ridge: f64, ridges: Option<Part>) -> Part {
    let (root, mut fill) = (recipe.temporary(1, 1), Fill { diagonal: ridge.sqrt(), ..Fill::default() });
    if let Some(ridges) = ridges {
        let widened = recipe.temporary(1, 1);
        recipe.copy(ridges, widened, Fill::default());
        fill.marks = Some((Marking::RootOnDiagonal, widened));
    }
    recipe.fill(rows, fill);
    recipe.fill(root, fill);
    root
}

/// Takes probes through one step of inverse iteration and one of the power method, by R with its columns scaled to unit
/// length. Returns the norms of R's columns and then of the probes, from which [`Verdict`] makes the estimate.
fn estimate_condition(recipe: &mut Recipe, r: Part) -> Part {
    let n = r.width;
    let (notes, unit, all) =
        (recipe.temporary(1, n + 4 * PROBES), recipe.temporary(n, n), recipe.temporary(n, 4 * PROBES));
    let [solved, solved_twice, multiplied, multiplied_twice] =
        [0, 1, 2, 3].map(|kind| all.columns(kind * PROBES..(kind + 1) * PROBES));
    let room = Some(recipe.room_for_partials(n * n / 8));
    recipe.norms(r, notes.columns(0..n), Norm::EuclideanOfUpper);
    recipe.copy(r, unit, Fill { upper: true, ..Fill::marked(Marking::OverNorms, notes.columns(0..n)) });
    let unit = Masked::upper(unit);
    recipe.fill(all, Fill { probes: true, ..Fill::default() });
    recipe.multiply(multiplied, Update::Assign, unit, solved_twice, room);
    recipe.multiply(multiplied_twice, Update::Assign, unit.transposed(), multiplied, room);
    recipe.solve(unit.transposed(), solved, room);
    recipe.copy(solved, solved_twice, Fill::default());
    recipe.solve(unit, solved_twice, room);
    recipe.norms(all, notes.columns(n..notes.width), Norm::Euclidean);
    notes
}

fn solve(
    recipe: &mut Recipe,
    System { a, b, x, residuals, status, .. }: System,
    factored: &Factored,
    rcond: f64,
) {
    let Factored { ref q, r, top, ridge_root, notes: a_notes } = *factored;
    let (n, sides, height, is_wide) = (r.width, b.width, top + a.height.max(a.width), a.height < a.width);
    let c = recipe.temporary(height, sides);
    let (room, work) = (Some(recipe.room_for_partials(n * n / 8)), q.workspace(recipe, sides));
    let notes = SideNotes::load(recipe, b, if is_wide { c } else { c.rows(top..height) });
    let (solution, residual) = if is_wide {
        recipe.solve(Masked::upper(r).transposed(), c.rows(0..n), room);
        q.apply(recipe, c, false, work);
        (c.rows(top..height), c.rows(0..top))
    } else if top == 0 {
        q.apply(recipe, c, true, work);
        recipe.solve(Masked::upper(r), c.rows(0..n), room);
        (c.rows(0..n), c.rows(n..height))
    } else {
        let solution = recipe.temporary(n, sides);
        recipe.fill(c.rows(0..top), Fill::default());
        q.apply(recipe, c, true, work);
        recipe.copy(c.rows(0..n), solution, Fill::default());
        recipe.solve(Masked::upper(r), solution, room);
        // What is left of Q^T b holds the damping too. Back through Q, the two lie apart.
        recipe.fill(c.rows(0..n), Fill::default());
        q.apply(recipe, c, false, work);
        (solution, c.rows(top..height))
    };
    let ridge_root = ridge_root.filter(|_| is_wide);
    let verdict = Verdict { r, a_notes, b_notes: notes.all, ridge_root, residuals, status, rcond };
    notes.finish(recipe, verdict, solution, residual, x);
}

/// For each right-hand side, its peak, that of its solution, and the norm of its residual.
pub(super) struct SideNotes {
    /// One row, of the three that follow.
    pub(super) all: Part,
    b_peaks: Part,
    x_peaks: Part,
    residuals: Part,
}

impl SideNotes {
    /// Fills `to` from `b`, guarded against extremes.
    pub(super) fn load(recipe: &mut Recipe, mut b: Part, to: Part) -> Self {
        let all = recipe.temporary(1, 3 * b.width);
        let [b_peaks, x_peaks, residuals] =
            [0, 1, 2].map(|kind| all.columns(kind * b.width..(kind + 1) * b.width));
        // A norm is taken in the type of the work, so a narrower B is widened first.
        if b.element != to.element {
            recipe.copy(b, to, Fill::default());
            b = to;
        }
        recipe.norms(b, b_peaks, Norm::Peak);
        recipe.copy(b, to, Fill::marked(Marking::Guard, b_peaks));
        Self { all, b_peaks, x_peaks, residuals }
    }

    /// Measures the `solution` and the `residual`, gives the `verdict`, and fills `x`.
    pub(super) fn finish(
        self,
        recipe: &mut Recipe,
        verdict: Verdict,
        solution: Part,
        residual: Part,
        x: Part,
    ) {
        recipe.norms(solution, self.x_peaks, Norm::Peak);
        recipe.norms(residual, self.residuals, Norm::Euclidean);
        recipe.add(verdict);
        recipe.copy(solution, x, Fill::marked(Marking::Unguard, self.b_peaks));
    }
}
