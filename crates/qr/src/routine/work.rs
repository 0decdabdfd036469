//! What a routine takes and gives.

use gpu_core::{ElementType, Result, require};

use super::settings::{Fit, Form, Mode, Product};
use crate::{Array, Matrices, Problem, Shape, Strides};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Geqrf,
    Qr(Form),
    PivotedQr { form: Form, rcond: Option<f64> },
    Orgqr { columns: usize },
    Ormqr(Product),
    Lstsq(Fit),
}

/// Work on a batch, for [`Prepared`](crate::Prepared) on device buffers, or for [`perform`](crate::perform) and
/// [`host::perform`](crate::host::perform) on host data.
///
/// Inputs are f32 and outputs row-major, unless the methods here say otherwise.
#[derive(Clone, Debug, PartialEq)]
pub struct Routine {
    pub(super) kind: Kind,
    inputs: Vec<(&'static str, Matrices)>,
    element: ElementType,
    column_major: bool,
}

impl Routine {
    fn new(kind: Kind, inputs: &[(&'static str, Matrices)]) -> Self {
        Self { kind, inputs: inputs.into(), element: ElementType::F32, column_major: false }
    }

    /// Takes A, and gives H and tau.
    pub fn geqrf(a: impl Into<Matrices>) -> Self {
        Self::new(Kind::Geqrf, &[("a", a.into())])
    }

    /// Takes A, and gives Q and R.
    pub fn qr(a: impl Into<Matrices>, form: impl Into<Form>) -> Self {
        Self::new(Kind::Qr(form.into()), &[("a", a.into())])
    }

    /// Takes A, and gives the Q and R of A P, the permutation and the rank, which are i32. Column j of A P is column
    /// `permutation[j]` of A, and is the longest of what the earlier ones leave, so R's diagonal falls in size.
    ///
    /// The rank is the order of R's largest leading triangle whose least singular value is estimated to be above `rcond`
    /// times its largest, as in LAPACK's `gelsy`. The default is 32 times the type's epsilon.
    pub fn pivoted_qr(a: impl Into<Matrices>, form: impl Into<Form>, rcond: Option<f64>) -> Self {
        Self::new(Kind::PivotedQr { form: form.into(), rcond }, &[("a", a.into())])
    }

    /// Takes H and a contiguous tau of so many `reflectors`, and gives the first `columns` columns of Q.
    pub fn orgqr(h: impl Into<Matrices>, reflectors: usize, columns: usize) -> Self {
        let h = h.into();
        Self::new(Kind::Orgqr { columns }, &[("h", h), ("tau", [h.shape.batch, 1, reflectors].into())])
    }

    /// Takes H, a contiguous tau of so many `reflectors`, and C, and gives their `product`. Q is m x m.
    pub fn ormqr(
        h: impl Into<Matrices>,
        reflectors: usize,
        c: impl Into<Matrices>,
        product: Product,
    ) -> Self {
        let h = h.into();
        Self::new(
            Kind::Ormqr(product),
            &[("h", h), ("tau", [h.shape.batch, 1, reflectors].into()), ("c", c.into())],
        )
    }

    /// Takes A and B, which has a column for each right-hand side. Gives X, the norms of the residuals, and each
    /// matrix's [`Status`](crate::Status). If A is wide, X is the solution of least norm. If the stride from one A to
    /// the next is 0, that A is factored once.
    pub fn lstsq(a: impl Into<Matrices>, b: impl Into<Matrices>, fit: Fit) -> Self {
        let a = a.into();
        let inputs = [("a", a), ("b", b.into()), ("ridge", [a.shape.batch, 1, 1].into())];
        Self::new(Kind::Lstsq(fit), &inputs[..2 + usize::from(fit.ridge_input)])
    }

    /// Sets the type of the inputs: f32 or f64, real or complex, or for A and B also f16 or bf16, whose results are f32.
    /// Other results have the type of the inputs. So with complex ones, residuals have imaginary parts of zero, and only
    /// the real part of a ridge is read.
    #[must_use]
    pub fn with_element(self, element: ElementType) -> Self {
        Self { element, ..self }
    }

    /// Makes the outputs column-major, which is the fastest on a device.
    #[must_use]
    pub fn column_major(self) -> Self {
        Self { column_major: true, ..self }
    }

    /// The same work on another number of matrices.
    #[must_use]
    pub fn with_batch(mut self, batch: usize) -> Self {
        self.inputs.iter_mut().for_each(|(_, input)| input.shape.batch = batch);
        self
    }

    /// What it takes, in order.
    pub fn inputs(&self) -> Vec<Array> {
        self.inputs.iter().map(|&(name, matrices)| Array::new(name, matrices, self.element)).collect()
    }

    /// What it gives, in order. Each is contiguous.
    pub fn outputs(&self) -> Vec<Array> {
        let shape @ Shape { batch, rows: m, columns: n } = self.shape();
        let (k, last) = (shape.reflectors(), self.other_shape());
        let array = |name, rows, columns| {
            let shape = Shape::new(batch, rows, columns);
            let strides =
                if self.column_major { Strides::column_major(shape) } else { Strides::row_major(shape) };
            Array::new(name, Matrices { shape, strides }, self.worked())
        };
        let integers = |name, count| Array::new(name, [batch, 1, count].into(), ElementType::I32);
        let q_and_r = |form: Form| match form.mode {
            Mode::Reduced => [array("q", m, k), array("r", k, n)],
            Mode::Complete => [array("q", m, m), array("r", m, n)],
            Mode::R => [array("q", m, 0), array("r", k, n)],
        };
        match self.kind {
            Kind::Geqrf => vec![array("h", m, n), array("tau", 1, k)],
            Kind::Qr(form) => q_and_r(form).into(),
            Kind::PivotedQr { form, .. } => {
                [q_and_r(form), [integers("permutation", n), integers("rank", 1)]].concat()
            }
            Kind::Orgqr { columns } => vec![array("q", m, columns)],
            Kind::Ormqr(_) => vec![array("product", last.rows, last.columns)],
            Kind::Lstsq(fit) => {
                let all = [
                    array("x", n, last.columns),
                    array("residuals", 1, last.columns),
                    integers(Array::STATUS, 1),
                    integers("rank", 1),
                ];
                all[..3 + usize::from(fit.least_norm)].into()
            }
        }
    }

    /// The type that it works in, which its results have.
    pub fn worked(&self) -> ElementType {
        if self.element == ElementType::F64 || self.element.is_complex() {
            self.element
        } else {
            ElementType::F32
        }
    }

    /// The same, or if that is complex, the type of its parts.
    pub fn real(&self) -> ElementType {
        self.worked().real()
    }

    /// Roughly the arithmetic operations that it takes.
    pub fn operations(&self) -> f64 {
        let entries = self.inputs().into_iter().chain(self.outputs()).map(|array| array.shape.len() as f64);
        entries.sum::<f64>()
            * self.shape().reflectors() as f64
            * if self.element.is_complex() { 4.0 } else { 1.0 }
    }

    /// That of A, or of H.
    pub(crate) fn shape(&self) -> Shape {
        self.inputs[0].1.shape
    }

    /// That of B or C, or else of the first input.
    fn other_shape(&self) -> Shape {
        let other = self.inputs.iter().find(|(name, _)| matches!(*name, "b" | "c"));
        other.map_or(self.shape(), |(_, matrices)| matrices.shape)
    }

    /// Checks that the operands fit each other.
    pub fn check(&self) -> Result<()> {
        use ElementType::{Bf16, F16, F32, F64};
        let (shape, element) = (self.shape(), self.element);
        let last = self.other_shape();
        require!(
            matches!(element.real(), F32 | F64 | F16 | Bf16),
            "QR takes f32, f64, f16, bf16 and complex numbers, not {element}"
        );
        require!(last.batch == shape.batch, "batches of {shape} and {last} matrices do not go together");
        if let Kind::Orgqr { .. } | Kind::Ormqr(_) = self.kind {
            let (reflectors, most) = (self.inputs[1].1.shape.columns, shape.reflectors());
            require!(element == self.worked(), "factors are f32 or f64, not {element}");
            require!(reflectors <= most, "{shape} matrices hold at most {most} reflectors, not {reflectors}");
        }
        let m = shape.rows;
        match self.kind {
            Kind::Geqrf | Kind::Qr(_) => {}
            Kind::PivotedQr { rcond, .. } => check_pivoted(shape, rcond)?,
            Kind::Orgqr { columns } => require!(columns <= m, "Q has {m} columns, not {columns}"),
            Kind::Ormqr(Product::QC | Product::QtC) => {
                require!(last.rows == m, "C must have {m} rows, as Q has, not {}", last.rows)
            }
            Kind::Ormqr(_) => {
                require!(last.columns == m, "C must have {m} columns, as Q has, not {}", last.columns)
            }
            Kind::Lstsq(Fit { ridge, rcond, ridge_input, least_norm }) => {
                let largest = if self.real() == F64 { f64::MAX } else { f32::MAX.into() };
                require!(last.rows == m, "B must have {m} rows, as A has, not {}", last.rows);
                require!(
                    (0.0..=largest).contains(&ridge.sqrt()),
                    "the ridge must be finite and not negative, not {ridge}"
                );
                check_rcond(rcond)?;
                if least_norm {
                    check_pivoted(shape, rcond)?;
                    require!(
                        ridge == 0.0 && !ridge_input,
                        "a ridge leaves only one solution, so `least_norm` takes none"
                    );
                }
                let side = m.saturating_add(shape.columns);
                Problem::new([shape.batch, side, shape.reflectors().max(last.columns)]).check()?;
            }
        }
        let mut arrays = self.inputs().into_iter().chain(self.outputs());
        arrays.try_for_each(|array| array.check())
    }
}

fn check_rcond(rcond: Option<f64>) -> Result<()> {
    require!(rcond.is_none_or(|rcond| (0.0..=1.0).contains(&rcond)), "rcond must be between 0 and 1");
    Ok(())
}

fn check_pivoted(Shape { columns, .. }: Shape, rcond: Option<f64>) -> Result<()> {
    require!(columns <= i32::MAX as usize / 2, "pivoting takes fewer than 2^30 columns, not {columns}");
    check_rcond(rcond)
}
