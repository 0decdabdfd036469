//! Triangular systems, as an operation of their own.

use gpu_core::{ElementType, Result, require};

use crate::complex_view::ComplexView;
use crate::part::Part;
use crate::recipe::Recipe;
use crate::steps::{ComplexFill, ComplexMarking, Diagonal, Fill, Form, Masked};
use crate::{Array, Matrices, Operation, Strides};

/// Which half of a square matrix holds a triangular one. The other half is never read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// On and above the diagonal.
    Upper,
    /// On and below it.
    Lower,
}

/// Takes a triangular A and B, and gives the X for which A X = B, or X A = B.
///
/// It is backward stable, as substitution is. A zero on the diagonal gives Inf or NaN, and no error. Inputs are f32 and
/// X is row-major, unless the methods here say otherwise.
///
/// ```
/// use kernwright_dense::{Triangle, TriangularSolve, host};
///
/// let solve = TriangularSolve::new([1, 2, 2], [1, 2, 1], Triangle::Upper);
/// let x = host::perform(&solve, &[&[2f32, 1.0, 0.0, 4.0], &[5.0, 12.0]])?;
/// assert_eq!(x.arrays[0], [1.0, 3.0]);
/// # Ok::<(), kernwright_dense::gpu_core::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TriangularSolve {
    a: Matrices,
    b: Matrices,
    triangle: Triangle,
    on_the_right: bool,
    unit_diagonal: bool,
    column_major: bool,
    element: ElementType,
}

impl TriangularSolve {
    /// For A X = B.
    pub fn new(a: impl Into<Matrices>, b: impl Into<Matrices>, triangle: Triangle) -> Self {
        let (a, b, element) = (a.into(), b.into(), ElementType::F32);
        Self { a, b, triangle, on_the_right: false, unit_diagonal: false, column_major: false, element }
    }

    /// For X A = B instead.
    #[must_use]
    pub fn on_the_right(self) -> Self {
        Self { on_the_right: true, ..self }
    }

    /// Takes A's diagonal to be 1, whatever it holds.
    #[must_use]
    pub fn with_unit_diagonal(self) -> Self {
        Self { unit_diagonal: true, ..self }
    }

    /// Makes X column-major.
    #[must_use]
    pub fn column_major(self) -> Self {
        Self { column_major: true, ..self }
    }
}

impl Operation for TriangularSolve {
    type Options = ();

    fn inputs(&self) -> Vec<Array> {
        vec![Array::new("a", self.a, self.element), Array::new("b", self.b, self.element)]
    }

    fn outputs(&self) -> Vec<Array> {
        let shape = self.b.shape;
        let strides =
            if self.column_major { Strides::column_major(shape) } else { Strides::row_major(shape) };
        vec![Array::new("x", Matrices { shape, strides }, self.element)]
    }

    fn check(&self) -> Result<()> {
        let (a, b, element) = (self.a.shape, self.b.shape, self.element);
        require!(
            matches!(element.real(), ElementType::F32 | ElementType::F64),
            "a triangular solve takes f32 and f64, real or complex, not {element}"
        );
        require!(a.rows == a.columns, "a triangular matrix must be square, not {} x {}", a.rows, a.columns);
        require!(a.batch == b.batch, "batches of {a} and {b} matrices do not go together");
        let (side, found) = if self.on_the_right { ("columns", b.columns) } else { ("rows", b.rows) };
        require!(found == a.rows, "B must have {} {side}, as A has, not {found}", a.rows);
        self.inputs().iter().chain(&self.outputs()).try_for_each(Array::check)
    }

    fn operations(&self) -> f64 {
        self.b.shape.len() as f64 * self.a.shape.rows as f64
    }

    fn with_batch(mut self, batch: usize) -> Self {
        (self.a.shape.batch, self.b.shape.batch) = (batch, batch);
        self
    }

    fn with_element(self, element: ElementType) -> Self {
        Self { element, ..self }
    }

    fn write(&self, recipe: &mut Recipe) -> Result<()> {
        let &[part, b, x] = &recipe.operands()[..] else { unreachable!("it has two inputs and an output") };
        let form = if self.triangle == Triangle::Upper { Form::Upper } else { Form::Lower };
        let a = Masked { part, form, unit: self.unit_diagonal };
        let room = recipe.room_for_partials(part.height * part.width / 8);
        let (a, b, x) =
            if self.on_the_right { (a.transposed(), b.transposed(), x.transposed()) } else { (a, b, x) };
        if self.element.is_complex() {
            Self::write_complex(recipe, a, b, x, room);
        } else {
            recipe.copy(b, x, Fill::default());
            recipe.solve(a, x, Some(room));
        }
        Ok(())
    }
}

impl TriangularSolve {
    /// Each equation is first turned so that its diagonal entry is real. A embedded is then a triangle too.
    fn write_complex(recipe: &mut Recipe, a: Masked, b: Part, x: Part, room: Part) {
        let marks = (!a.unit).then(|| (ComplexMarking::RowPhases, ComplexView::from(a.part).diagonal()));
        let (turned, diagonal) = (
            ComplexFill { marks, ..ComplexFill::PLAIN },
            if a.unit { Diagonal::Ones } else { Diagonal::Kept },
        );
        let [embedded, sides] = [recipe.embedded(x.height, x.height), recipe.stacked(x.height, x.width)];
        recipe.copy_complex(a.part, embedded, ComplexFill { form: a.form, diagonal, ..turned });
        recipe.copy_complex(b, sides, turned);
        recipe.solve(Masked { part: embedded.part, ..a }, sides.part, Some(room));
        recipe.copy_complex(sides, x, ComplexFill::PLAIN);
    }
}
