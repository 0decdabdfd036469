//! A routine as an [`Operation`], and how it chooses its factorisation.

use gpu_core::{Backend, Capabilities, ElementType, Result};
use kernwright_dense::Operation;
use kernwright_dense::algorithm::Recipe;
use kernwright_tuning::Origin;

use super::least_squares::{self, System};
use super::settings::rcond_or_default;
use super::work::{Kind, Routine};
use super::writer::{Choose, Writer};
use super::{complex, pivoted};
use crate::tuning::{choose, expect_known, nominal_batch};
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
        let (is_complex, rcond_or_default) =
            (first.element.is_complex(), |rcond| rcond_or_default(rcond, self.real()));
        match (self.kind, &operands[..]) {
            (Kind::Geqrf, &[a, h, tau]) if is_complex => complex::geqrf(writer.recipe, a, h, tau),
            (Kind::Geqrf, &[a, h, tau]) => writer.geqrf(a, h, tau)?,
            (Kind::Qr(form), &[a, q, r]) if is_complex => complex::qr(writer.recipe, a, q, r, form),
            (Kind::Qr(form), &[a, q, r]) => writer.qr(a, q, r, form)?,
            (Kind::PivotedQr { form, rcond }, &[a, q, r, permutation, rank]) => {
                let write = if is_complex { complex::pivoted_qr } else { pivoted::qr };
                write(&mut writer, a, [q, r, permutation, rank], form, rcond_or_default(rcond))?;
            }
            (Kind::Orgqr { .. }, &[h, tau, q]) if is_complex => complex::orgqr(writer.recipe, h, tau, q),
            (Kind::Orgqr { .. }, &[h, tau, q]) => writer.orgqr(h, tau, q),
            (Kind::Ormqr(product), &[h, tau, from, c]) if is_complex => {
                complex::ormqr(writer.recipe, h, tau, from, c, product)
            }
            (Kind::Ormqr(product), &[h, tau, from, c]) => writer.ormqr(h, tau, from, c, product),
            (Kind::Lstsq(fit), &[a, b, x, residuals, status, rank]) if fit.least_norm => {
                least_squares(
                    &mut writer,
                    System { a, b, ridges: None, x, residuals, status },
                    |writer, system| {
                        pivoted::least_norm(writer, system, rank, rcond_or_default(fit.rcond), is_complex)
                    },
                )?;
            }
            (Kind::Lstsq(fit), &[a, b, ref ridges @ .., x, residuals, status]) => {
                let system = System { a, b, ridges: ridges.first().copied(), x, residuals, status };
                least_squares(&mut writer, system, |writer, system| {
                    least_squares::write(writer, system, fit)
                })?;
            }
            _ => unreachable!("a routine's arrays follow from its kind"),
        }
        Ok(())
    }
}

/// Has `solve`, which knows only real numbers, write the steps for `system`.
fn least_squares(
    writer: &mut Writer<'_>,
    system: System,
    solve: impl FnOnce(&mut Writer<'_>, System) -> Result<()>,
) -> Result<()> {
    if system.a.element.is_complex() {
        complex::as_real(writer, system, solve)
    } else {
        solve(writer, system)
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
            recipe.sharing = nominal_batch(recipe.operands()[0].height);
        }
        let choose = &|problem: &_, _: &_, needs_full| {
            let accuracy = if needs_full { Accuracy::Full } else { options.accuracy };
            choose(backend, problem, &options.clone().with_accuracy(accuracy))
        };
        self.write_with(recipe, choose)
    }
}
