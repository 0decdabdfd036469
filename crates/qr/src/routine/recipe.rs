//! A routine as steps on one matrix's arrays.
//!
//! Least squares factors a tall matrix M: A if that is tall and A^T if it is wide, with sqrt(ridge) I below it.
//! Tall, x = R^-1 (Q^T b)'s top. Wide, Q (R^-T b, 0) is x followed by -(A x - b) / sqrt(ridge).

use gpu_core::{Capabilities, ElementType, Result};
use kernwright_dense::algorithm::{EstimateCondition, Fill, Marking, Norm, Part, Recipe, Solve};
use kernwright_tuning::Origin;

use super::settings::{Fit, Form, Product};
use super::work::Kind;
use crate::families::packed;
use crate::steps::{Apply, Factor, PackedQr};
use crate::{Candidate, Problem};

/// Chooses how a device factors a problem. The flag says that it needs full accuracy, whatever the options say.
type Choose<'a> = &'a dyn Fn(&Problem, &Capabilities, bool) -> Result<(Candidate, Origin)>;

pub(super) struct Writer<'a> {
    pub(super) recipe: &'a mut Recipe,
    pub(super) choose: Choose<'a>,
}

impl Writer<'_> {
    pub(super) fn write(mut self, kind: Kind) -> Result<()> {
        match (kind, &self.recipe.operands()[..]) {
            (Kind::Geqrf, &[a, h, tau]) => self.factor(a, h, tau, Fill::default(), false)?,
            (Kind::Qr(form), &[a, q, r]) => self.qr(a, q, r, form)?,
            (Kind::Orgqr { .. }, &[h, tau, c]) => {
                Apply { h, tau, c, transposed: false, identity: true }.add_to(self.recipe)
            }
            (Kind::Ormqr(product), &[h, tau, from, c]) => {
                self.recipe.copy(from, c, Fill::default());
                // C Q is the transpose of Q^T C^T.
                let c = if matches!(product, Product::CQ | Product::CQt) { c.transposed() } else { c };
                let transposed = matches!(product, Product::QtC | Product::CQ);
                Apply { h, tau, c, transposed, identity: false }.add_to(self.recipe);
            }
            (Kind::Lstsq(fit), &[a, b, x, residuals, status]) => {
                self.lstsq(a, b, [x, residuals, status], fit)?
            }
            _ => unreachable!("a routine's arrays follow from its kind"),
        }
        Ok(())
    }

    /// Factors `a`, which is first filled out to the shape of `h`.
    fn factor(&mut self, mut a: Part, h: Part, tau: Part, fill: Fill, needs_full: bool) -> Result<()> {
        if a.element != h.element || a.height != h.height {
            self.recipe.copy(a, h, fill);
            a = h;
        }
        let mut factor = Factor { a, h, tau, candidate: None };
        if let Some(caps) = &self.recipe.caps {
            let (candidate, origin) = (self.choose)(&factor.problem(self.recipe.batch), caps, needs_full)?;
            (factor.candidate, self.recipe.choice) = (Some(candidate), Some((candidate.to_string(), origin)));
        }
        self.recipe.add(factor);
        Ok(())
    }

    fn qr(&mut self, mut a: Part, q: Part, r: Part, Form { nonnegative, .. }: Form) -> Result<()> {
        let (rows, columns) = (a.height, a.width);
        if self.recipe.caps.is_some() && packed::fits(a.shape(1), q.width) {
            if a.element != self.recipe.real {
                let widened = self.recipe.temporary(rows, columns);
                self.recipe.copy(std::mem::replace(&mut a, widened), widened, Fill::default());
            }
            self.recipe.add(PackedQr { a, q, r, nonnegative });
            return Ok(());
        }
        let (h, tau) = (self.recipe.temporary(rows, columns), self.recipe.temporary(1, rows.min(columns)));
        let signs = |marking| nonnegative.then_some((marking, h));
        self.factor(a, h, tau, Fill::default(), false)?;
        self.recipe.copy(h, r, Fill { upper: true, marks: signs(Marking::RowSigns), ..Fill::default() });
        Apply { h, tau, c: q, transposed: false, identity: true }.add_to(self.recipe);
        if nonnegative {
            self.recipe.copy(q, q, Fill { marks: signs(Marking::ColumnSigns), ..Fill::default() });
        }
        Ok(())
    }

    fn lstsq(
        &mut self,
        a: Part,
        b: Part,
        [x, to, status]: [Part; 3],
        Fit { ridge, rcond }: Fit,
    ) -> Result<()> {
        let is_wide = a.height < a.width;
        let tall = if is_wide { a.transposed() } else { a };
        let (long, n) = (tall.height, tall.width);
        let height = if ridge > 0.0 { long + n } else { long };
        let [h, tau, c] = [(height, n), (1, n), (height, b.width)]
            .map(|(rows, columns)| self.recipe.temporary(rows, columns));
        // A row is never padded, and the kernel takes each of these to be contiguous.
        let [notes, work] = [2 * n, n].map(|length| self.recipe.temporary(1, length).transposed());
        let epsilon = if self.recipe.real == ElementType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let rcond = rcond.unwrap_or(12.0 * (long.min(4096) as f64).sqrt() * epsilon);
        self.factor(tall, h, tau, Fill { diagonal: ridge.sqrt(), ..Fill::default() }, true)?;

        let (recipe, r) = (&mut *self.recipe, h.rows(0..n));
        let apply = |transposed| Apply { h, tau, c, transposed, identity: false };
        let solve = Solve { r, notes, x: c.rows(0..n), transposed: is_wide };
        let norm = |rows, factor| Norm { x: c.rows(rows), to, status, factor };
        recipe.add(EstimateCondition { r, notes, work, status, rcond });
        recipe.copy(b, c, Fill::default());
        if is_wide {
            recipe.add(solve);
            apply(false).add_to(recipe);
        } else {
            apply(true).add_to(recipe);
            recipe.add(solve);
        }
        recipe.copy(
            c.rows(0..x.height),
            x,
            Fill { marks: Some((Marking::Status, status)), ..Fill::default() },
        );
        if is_wide {
            recipe.add(norm(long..height, ridge.sqrt()));
        } else if ridge > 0.0 {
            // What is left of Q^T b holds the damping too. Back through Q, the two lie apart.
            recipe.copy(c.columns(0..0), c.rows(0..n), Fill::default());
            apply(false).add_to(recipe);
            recipe.add(norm(0..long, 1.0));
        } else {
            recipe.add(norm(n..long, 1.0));
        }
        Ok(())
    }
}
