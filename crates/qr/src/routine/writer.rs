//! What the routines' recipes share: the choice of a factorisation, and its steps.

use gpu_core::{Capabilities, Result};
use kernwright_dense::algorithm::{Fill, Marking, Part, Recipe};
use kernwright_tuning::Origin;

use super::settings::{Form, Product};
use crate::families::packed;
use crate::steps::{Factor, PackedQr, Reflectors};
use crate::{Candidate, Problem, Shape};

/// Chooses how a device factors a problem. The flag says that it needs full accuracy, whatever the options say.
pub(super) type Choose<'a> = &'a dyn Fn(&Problem, &Capabilities, bool) -> Result<(Candidate, Origin)>;

pub(super) struct Writer<'a> {
    pub(super) recipe: &'a mut Recipe,
    pub(super) chooser: Choose<'a>,
    /// Whether the first input has one matrix for the whole batch.
    pub(super) is_broadcast: bool,
}

impl Writer<'_> {
    /// How matrices of this size are factored, unless it is on the host. Every routine asks in the same way, so what
    /// was tuned for one serves all.
    pub(super) fn choose(&mut self, shape: impl Into<Shape>, needs_full: bool) -> Result<Option<Candidate>> {
        let Some(caps) = &self.recipe.caps else { return Ok(None) };
        let problem = Problem::new(shape).with_element(self.recipe.real);
        let (candidate, origin) = (self.chooser)(&problem, caps, needs_full)?;
        self.recipe.choice = Some((candidate.to_string(), origin));
        Ok(Some(candidate))
    }

    /// Whether `candidate` holds whole matrices in shared memory, so that one launch can do a whole routine.
    pub(super) fn is_packed(&self, candidate: Option<Candidate>) -> bool {
        candidate.is_some_and(|candidate| candidate.to_string() == packed::NAME)
    }

    /// Makes the choice that was just made a packed one, if that solves systems of this `shape` faster. A pin stands.
    /// Returns whether it did.
    pub(super) fn pack_systems(&mut self, shape: Shape) -> bool {
        let recipe = &mut *self.recipe;
        // A reproducible recipe is taken to share the device among too few, whatever its batch.
        let shape = Shape { batch: shape.batch.min(recipe.sharing), ..shape };
        let packs = !matches!(recipe.choice, Some((_, Origin::Pin)))
            && recipe.caps.as_ref().is_some_and(|caps| packed::suits_systems(shape, recipe.real, caps));
        if packs {
            recipe.choice = Some((packed::NAME.into(), Origin::Heuristic));
        }
        packs
    }

    /// `part`, or a copy of it in the type of the work.
    pub(super) fn widened(&mut self, part: Part) -> Part {
        if part.element == self.recipe.real {
            return part;
        }
        let copy = self.recipe.temporary(part.height, part.width);
        self.recipe.copy(part, copy, Fill::default());
        copy
    }

    pub(super) fn geqrf(&mut self, a: Part, h: Part, tau: Part) -> Result<()> {
        let candidate = self.choose(a.shape(self.recipe.batch), a.element != h.element)?;
        self.factor(Factor { a, h, tau, candidate });
        Ok(())
    }

    /// Returns H and tau.
    pub(super) fn factor_in_place(&mut self, h: Part) -> Result<(Part, Part)> {
        let (candidate, tau) =
            (self.choose(h.shape(self.recipe.batch), true)?, self.recipe.temporary(1, h.height.min(h.width)));
        self.recipe.add(Factor { a: h, h, tau, candidate });
        Ok((h, tau))
    }

    /// A narrower A is widened into H, and factored in place.
    fn factor(&mut self, mut factor: Factor) {
        if factor.a.element != factor.h.element {
            self.recipe.copy(std::mem::replace(&mut factor.a, factor.h), factor.h, Fill::default());
        }
        self.recipe.add(factor);
    }

    pub(super) fn qr(&mut self, a: Part, q: Part, r: Part, Form { nonnegative, .. }: Form) -> Result<()> {
        let candidate = self.choose(a.shape(self.recipe.batch), a.element != r.element)?;
        let holds_q = |caps| packed::holds(a.height, q.width, self.recipe.real, caps);
        if self.is_packed(candidate) && self.recipe.caps.as_ref().is_some_and(holds_q) {
            let a = self.widened(a);
            self.recipe.add(PackedQr { a, q, r, nonnegative });
            return Ok(());
        }
        let (h, tau) =
            (self.recipe.temporary(a.height, a.width), self.recipe.temporary(1, a.height.min(a.width)));
        let signs = |marking| nonnegative.then_some((marking, h));
        self.factor(Factor { a, h, tau, candidate });
        self.recipe.copy(h, r, Fill { upper: true, marks: signs(Marking::RowSigns), ..Fill::default() });
        self.orgqr(h, tau, q);
        if nonnegative {
            self.recipe.copy(q, q, Fill::marked(Marking::ColumnSigns, h));
        }
        Ok(())
    }

    pub(super) fn orgqr(&mut self, h: Part, tau: Part, q: Part) {
        // The later reflectors leave these columns of the identity as they are.
        let tau = tau.columns(0..tau.width.min(q.width));
        Reflectors::new(self.recipe, h, tau).form(self.recipe, q);
    }

    pub(super) fn ormqr(&mut self, h: Part, tau: Part, from: Part, c: Part, product: Product) {
        self.recipe.copy(from, c, Fill::default());
        // C Q is the transpose of Q^T C^T.
        let c = if matches!(product, Product::CQ | Product::CQt) { c.transposed() } else { c };
        let transposed = matches!(product, Product::QtC | Product::CQ);
        Reflectors::new(self.recipe, h, tau).apply_once(self.recipe, c, transposed);
    }
}
