//! A routine as steps on one matrix's arrays.
//!
//! Least squares factors a tall matrix M: A if that is tall and A^T if it is wide, with sqrt(ridge) I below it.
//! Tall, x = R^-1 (Q^T b)'s top. Wide, Q (R^-T b, 0) is x followed by -(A x - b) / sqrt(ridge).

use gpu_core::ElementType;

use super::{Array, Fit, Form, Kind, Product, Routine};
use crate::{Shape, Strides};

/// Part of one of a recipe's arrays. Its shape's batch is 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub(crate) array: usize,
    /// The place of its first entry in each matrix.
    pub(crate) offset: usize,
    pub(crate) shape: Shape,
    pub(crate) strides: Strides,
}

impl Part {
    fn transposed(self) -> Self {
        let (Shape { rows, columns, .. }, Strides { matrix, row, column }) = (self.shape, self.strides);
        Self {
            shape: Shape::new(1, columns, rows),
            strides: Strides { matrix, row: column, column: row },
            ..self
        }
    }

    fn rows(self, rows: std::ops::Range<usize>) -> Self {
        let shape = Shape { rows: rows.len(), ..self.shape };
        Self { offset: self.offset + rows.start * self.strides.row, shape, ..self }
    }

    fn columns(self, count: usize) -> Self {
        Self { shape: Shape { columns: count, ..self.shape }, ..self }
    }
}

/// What a copy does on its way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fill {
    /// The source is taken to be zero below its diagonal.
    pub(crate) upper: bool,
    /// Beyond the source the entries are zero, but for this on a diagonal that starts just below it.
    pub(crate) diagonal: f64,
    pub(crate) marks: Option<(Marking, Part)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Marking {
    /// Each row is negated if that entry of the marks' diagonal is negative.
    RowSigns = 1,
    ColumnSigns = 2,
    /// The whole matrix is NaN if its status is not 0.
    Status = 3,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Copy {
        from: Part,
        to: Part,
        fill: Fill,
    },
    /// `a` may be `h`. It is `exact` if it must have full accuracy whatever the options say.
    Factor {
        a: Part,
        h: Part,
        tau: Part,
        exact: bool,
    },
    /// All of `qr` at once, for a device.
    Packed {
        a: Part,
        q: Part,
        r: Part,
        nonnegative: bool,
    },
    /// C becomes Q C or Q^T C. If `identity`, C is taken to be that.
    Apply {
        h: Part,
        tau: Part,
        c: Part,
        transposed: bool,
        identity: bool,
    },
    /// Scales the columns of the square `r` in place, and leaves their norms and exponents in `notes`.
    Judge {
        r: Part,
        notes: Part,
        work: Part,
        status: Part,
        rcond: f64,
    },
    /// Solves by a judged `r` in place, or by its transpose.
    Solve {
        r: Part,
        notes: Part,
        x: Part,
        transposed: bool,
    },
    /// The norms of the columns of `x`, times `factor`.
    Norm {
        x: Part,
        to: Part,
        status: Part,
        factor: f64,
    },
}

pub(crate) struct Recipe {
    /// The inputs, the outputs, and then column-major temporaries.
    pub(crate) arrays: Vec<Array>,
    pub(crate) steps: Vec<Step>,
    real: ElementType,
}

impl Recipe {
    /// `packs` says whether [`Step::Packed`] can factor a shape and form so many columns of Q.
    pub(crate) fn new(routine: &Routine, packs: fn(Shape, usize) -> bool) -> Self {
        let arrays = [routine.inputs(), routine.outputs()].concat();
        let mut recipe = Self { arrays, steps: Vec::new(), real: routine.real() };
        let parts: Vec<_> = (0..recipe.arrays.len()).map(|array| recipe.whole(array)).collect();
        match (routine.kind, &parts[..]) {
            (Kind::Geqrf, &[a, h, tau]) => recipe.factor(a, h, tau, Fill::default(), false),
            (Kind::Qr(form), &[a, q, r]) => recipe.qr(a, q, r, form, packs(a.shape, q.shape.columns)),
            (Kind::Orgqr { .. }, &[h, tau, c]) => {
                recipe.steps.push(Step::Apply { h, tau, c, transposed: false, identity: true })
            }
            (Kind::Ormqr(product), &[h, tau, from, c]) => {
                recipe.copy(from, c, Fill::default());
                // C Q is the transpose of Q^T C^T.
                let c = if matches!(product, Product::CQ | Product::CQt) { c.transposed() } else { c };
                let transposed = matches!(product, Product::QtC | Product::CQ);
                recipe.steps.push(Step::Apply { h, tau, c, transposed, identity: false });
            }
            (Kind::Lstsq(fit), &[a, b, x, residuals, status]) => {
                recipe.lstsq(a, b, [x, residuals, status], fit)
            }
            _ => unreachable!("a routine's arrays follow from its kind"),
        }
        recipe
    }

    fn whole(&self, array: usize) -> Part {
        let Array { shape, strides, .. } = self.arrays[array];
        Part { array, offset: 0, shape: Shape { batch: 1, ..shape }, strides }
    }

    fn temporary(&mut self, rows: usize, columns: usize) -> Part {
        let shape = Shape::new(1, rows, columns);
        self.arrays.push(Array {
            name: "scratch",
            shape,
            strides: Strides::column_major(shape),
            element: self.real,
        });
        self.whole(self.arrays.len() - 1)
    }

    fn copy(&mut self, from: Part, to: Part, fill: Fill) {
        self.steps.push(Step::Copy { from, to, fill });
    }

    fn is_narrow(&self, part: Part) -> bool {
        self.arrays[part.array].element != self.real
    }

    /// Factors `a`, which is first filled out to the shape of `h`.
    fn factor(&mut self, mut a: Part, h: Part, tau: Part, fill: Fill, exact: bool) {
        if self.is_narrow(a) || a.shape != h.shape {
            self.copy(a, h, fill);
            a = h;
        }
        self.steps.push(Step::Factor { a, h, tau, exact });
    }

    fn qr(&mut self, mut a: Part, q: Part, r: Part, Form { nonnegative, .. }: Form, is_packed: bool) {
        let Shape { rows, columns, .. } = a.shape;
        if is_packed {
            if self.is_narrow(a) {
                let wide = self.temporary(rows, columns);
                self.copy(std::mem::replace(&mut a, wide), wide, Fill::default());
            }
            return self.steps.push(Step::Packed { a, q, r, nonnegative });
        }
        let (h, tau) = (self.temporary(rows, columns), self.temporary(1, rows.min(columns)));
        let signs = |marking| nonnegative.then_some((marking, h));
        self.factor(a, h, tau, Fill::default(), false);
        self.copy(h, r, Fill { upper: true, marks: signs(Marking::RowSigns), ..Fill::default() });
        self.steps.push(Step::Apply { h, tau, c: q, transposed: false, identity: true });
        if nonnegative {
            self.copy(q, q, Fill { marks: signs(Marking::ColumnSigns), ..Fill::default() });
        }
    }

    fn lstsq(&mut self, a: Part, b: Part, [x, to, status]: [Part; 3], Fit { ridge, rcond }: Fit) {
        let is_wide = a.shape.rows < a.shape.columns;
        let tall = if is_wide { a.transposed() } else { a };
        let Shape { rows: long, columns: n, .. } = tall.shape;
        let height = if ridge > 0.0 { long + n } else { long };
        let (h, tau, c) =
            (self.temporary(height, n), self.temporary(1, n), self.temporary(height, b.shape.columns));
        let (r, notes, work) = (h.rows(0..n), self.temporary(n, 2), self.temporary(n, 1));
        let epsilon = if self.real == ElementType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let rcond = rcond.unwrap_or(12.0 * (long.min(4096) as f64).sqrt() * epsilon);
        let apply = |transposed| Step::Apply { h, tau, c, transposed, identity: false };
        let solve = Step::Solve { r, notes, x: c.rows(0..n), transposed: is_wide };
        let norm = |rows, factor| Step::Norm { x: c.rows(rows), to, status, factor };
        let masked = Fill { marks: Some((Marking::Status, status)), ..Fill::default() };

        self.factor(tall, h, tau, Fill { diagonal: ridge.sqrt(), ..Fill::default() }, true);
        self.steps.push(Step::Judge { r, notes, work, status, rcond });
        self.copy(b, c, Fill::default());
        self.steps.extend(if is_wide { [solve, apply(false)] } else { [apply(true), solve] });
        self.copy(c.rows(0..x.shape.rows), x, masked);
        if is_wide {
            self.steps.push(norm(long..height, ridge.sqrt()));
        } else if ridge > 0.0 {
            // What is left of Q^T b holds the damping too. Back through Q, the two lie apart.
            self.copy(c.columns(0), c.rows(0..n), Fill::default());
            self.steps.extend([apply(false), norm(0..long, 1.0)]);
        } else {
            self.steps.push(norm(n..long, 1.0));
        }
    }
}
