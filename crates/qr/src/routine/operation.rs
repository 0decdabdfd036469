//! A routine as an [`Operation`], and how it chooses its factorisation.

use gpu_core::{Backend, Capabilities, ElementType, Result};
use kernwright_dense::Operation;
use kernwright_dense::algorithm::Recipe;
use kernwright_tuning::Origin;

use super::least_squares::{self, System};
use super::pivoted;
use super::settings::rcond_or_default;
use super::work::{Kind, Routine};
use super::writer::{Choose, Writer};
use crate::tuning::{NOMINAL_BATCH, choose, expect_known};
use crate::{Accuracy, Array, Options, candidates};

impl Routine {
    /// Checks that a device with `caps` has the type, and buffers that hold one matrix.
    /// If not, the error is [`Error::Unsupported`](gpu_core::Error::Unsupported).
    pub fn check_on(&self, caps: &Capabilities) -> Result<()> {
        kernwright_dense::check_on(self, caps)
    }

    fn write_with(&self, recipe: &mut Recipe, chooser: Choose<'_>) -> Result<()> {
        let (operands, first) = (recipe.operands(), self.inputs()[0]);
        let mut writer =
            Writer { recipe, chooser, is_broadcast: first.shape.batch > 1 && first.strides.matrix == 0 };
        match (self.kind, &operands[..]) {
            (Kind::Geqrf, &[a, h, tau]) => writer.geqrf(a, h, tau)?,
            (Kind::Qr(form), &[a, q, r]) => writer.qr(a, q, r, form)?,
            (Kind::PivotedQr { form, rcond }, &[a, q, r, permutation, rank]) => {
                pivoted::qr(
                    &mut writer,
                    a,
                    [q, r, permutation, rank],
                    form,
                    rcond_or_default(rcond, self.real()),
                )?;
            }
            (Kind::Lstsq(fit), &[a, b, x, residuals, status, rank]) if fit.least_norm => {
                let system = System { a, b, ridges: None, x, residuals, status };
                pivoted::least_norm(&mut writer, system, rank, rcond_or_default(fit.rcond, self.real()))?;
            }
            (Kind::Orgqr { .. }, &[h, tau, q]) => writer.orgqr(h, tau, q),
            (Kind::Ormqr(product), &[h, tau, from, c]) => writer.ormqr(h, tau, from, c, product),
            (Kind::Lstsq(fit), &[a, b, ref ridges @ .., x, residuals, status]) => {
                let system = System { a, b, ridges: ridges.first().copied(), x, residuals, status };
                least_squares::write(&mut writer, system, fit)?;
            }
            _ => unreachable!("a routine's arrays follow from its kind"),
        }
        Ok(())
    }
}

impl Operation for Routine {
    type Options = Options;

    fn inputs(&self) -> Vec<Array> {
        self.inputs()
    }

    fn outputs(&self) -> Vec<Array> {
        self.outputs()
    }

    fn check(&self) -> Result<()> {
        self.check()
    }

    fn operations(&self) -> f64 {
        self.operations()
    }

    fn with_batch(self, batch: usize) -> Self {
        self.with_batch(batch)
    }

    fn with_element(self, element: ElementType) -> Self {
        self.with_element(element)
    }

    fn write(&self, recipe: &mut Recipe) -> Result<()> {
        let choose =
            &|problem: &_, caps: &_, _| Ok((candidates(problem, Accuracy::Full, caps)[0], Origin::Heuristic));
        self.write_with(recipe, choose)
    }

    fn write_tuned<B: Backend>(&self, recipe: &mut Recipe, backend: &B, options: &Options) -> Result<()> {
        expect_known(options)?;
        if options.reproducible {
            recipe.sharing = NOMINAL_BATCH;
        }
        let choose = &|problem: &_, _: &_, needs_full| {
            let accuracy = if needs_full { Accuracy::Full } else { options.accuracy };
            choose(backend, problem, &options.clone().with_accuracy(accuracy))
        };
        self.write_with(recipe, choose)
    }
}
