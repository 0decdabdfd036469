//! What the eigensolver takes and gives, and its recipe.

use gpu_core::{Backend, ElementType, Result, require};
use kernwright_dense::algorithm::{Fill, Marking, Norm, Part, Recipe, plan};
use kernwright_dense::{Array, Matrices, Operation, Outputs, Shape, Strides, Triangle};
use kernwright_qr::Reflectors;

use crate::steps::{Bisect, Finish, Leaves, Reduced, divide_and_conquer, tridiagonalise};
use crate::tuning::{Options, Tuning};

/// The largest order whose loops stay well short of lavapipe's limit.
const SOFTWARE_ORDER: usize = 512;

/// Takes symmetric matrices, and gives their eigenvalues and then their eigenvectors, as columns.
///
/// The lower triangle is read, the input is f32 and the vectors are row-major, unless the methods here say otherwise.
/// An input of f16 or bf16 gives results of f32.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Eigh {
    a: Matrices,
    triangle: Triangle,
    has_vectors: bool,
    column_major: bool,
    element: ElementType,
}

impl Eigh {
    /// The largest order. The kernels' ranges of exponents and of indices rest on it.
    pub const MOST_ORDER: usize = 1 << 16;

    /// For the matrices `a`.
    pub fn new(a: impl Into<Matrices>) -> Self {
        let (a, triangle, element) = (a.into(), Triangle::Lower, ElementType::F32);
        Self { a, triangle, has_vectors: true, column_major: false, element }
    }

    /// Reads this triangle.
    #[must_use]
    pub fn with_triangle(self, triangle: Triangle) -> Self {
        Self { triangle, ..self }
    }

    /// Gives the eigenvalues alone. Their last bits may differ from those that come with vectors.
    #[must_use]
    pub fn values_only(self) -> Self {
        Self { has_vectors: false, ..self }
    }

    /// Makes the vectors column-major.
    #[must_use]
    pub fn column_major(self) -> Self {
        Self { column_major: true, ..self }
    }

    fn real(&self) -> ElementType {
        if self.element == ElementType::F64 { ElementType::F64 } else { ElementType::F32 }
    }

    /// Returns the triangle of `a` as the lower one of a new matrix, scaled so that its peak is about 1, and that peak as
    /// it was.
    fn load(&self, recipe: &mut Recipe, a: Part) -> (Part, Part) {
        let n = a.width;
        // The kernels load four rows at a time, so a device's columns are padded with zeros.
        let rows = if recipe.caps.is_some() { n.next_multiple_of(4) } else { n };
        let [work, peaks, peak] =
            [(rows, n), (1, n), (1, 1)].map(|(rows, columns)| recipe.temporary(rows, columns));
        let upper = if self.triangle == Triangle::Upper { a } else { a.transposed() };
        recipe.copy(upper, work.transposed(), Fill { upper: true, ..Fill::default() });
        recipe.norms(work, peaks, Norm::Peak);
        recipe.norms(peaks.transposed(), peak, Norm::Peak);
        recipe.copy(work, work, Fill::marked(Marking::Unit, peak));
        (work.rows(0..n), peak)
    }
}

impl Operation for Eigh {
    type Options = Options;

    fn inputs(&self) -> Vec<Array> {
        vec![Array::new("a", self.a, self.element)]
    }

    fn outputs(&self) -> Vec<Array> {
        let shape = self.a.shape;
        let strides =
            if self.column_major { Strides::column_major(shape) } else { Strides::row_major(shape) };
        let values = Array::new("eigenvalues", Shape { rows: 1, ..shape }.into(), self.real());
        let vectors = Array::new("eigenvectors", Matrices { shape, strides }, self.real());
        [values].into_iter().chain(self.has_vectors.then_some(vectors)).collect()
    }

    fn check(&self) -> Result<()> {
        use ElementType::{Bf16, F16, F32, F64};
        let (Shape { rows, columns, .. }, element) = (self.a.shape, self.element);
        require!(
            matches!(element, F32 | F64 | F16 | Bf16),
            "eigh takes f32, f64, f16 and bf16, not {element}"
        );
        require!(rows == columns, "a symmetric matrix must be square, not {rows} x {columns}");
        require!(
            rows <= Self::MOST_ORDER,
            "eigh takes matrices of order up to {}, not {rows}",
            Self::MOST_ORDER
        );
        self.inputs().iter().chain(&self.outputs()).try_for_each(Array::check)
    }

    fn operations(&self) -> f64 {
        let for_each_cube = if self.has_vectors { 14.0 / 3.0 } else { 4.0 / 3.0 };
        for_each_cube * self.a.shape.len() as f64 * self.a.shape.rows as f64
    }

    fn with_batch(mut self, batch: usize) -> Self {
        self.a.shape.batch = batch;
        self
    }

    fn with_element(self, element: ElementType) -> Self {
        Self { element, ..self }
    }

    fn write(&self, recipe: &mut Recipe) -> Result<()> {
        self.write_with(recipe, Tuning::new(self).usual_leaf())
    }

    fn write_tuned<B: Backend>(&self, recipe: &mut Recipe, backend: &B, options: &Options) -> Result<()> {
        let (most_leaf, choice) = Tuning::new(self).choose(backend, options)?;
        recipe.choice = self.has_vectors.then_some(choice);
        self.write_with(recipe, most_leaf)
    }
}

impl Eigh {
    fn write_with(&self, recipe: &mut Recipe, most_leaf: usize) -> Result<()> {
        let operands = recipe.operands();
        let (a, values, vectors, n) = (operands[0], operands[1], operands.get(2).copied(), operands[0].width);
        if n == 0 {
            return Ok(());
        }
        recipe.caps.iter().try_for_each(|caps| caps.expect_short_loops(n, SOFTWARE_ORDER))?;
        let (work, peak) = self.load(recipe, a);
        let reduced = Reduced { work, tau: recipe.temporary(1, n), tridiagonal: recipe.temporary(1, 2 * n) };
        tridiagonalise(recipe, reduced);
        let (tridiagonal, mut found) = (reduced.tridiagonal, reduced.tridiagonal.columns(0..n));
        match (vectors, recipe.caps.is_some()) {
            // On the host, QL takes the whole matrix as one leaf.
            (_, false) => recipe.add(Leaves { tridiagonal, vectors, width: n }),
            (Some(vectors), true) => divide_and_conquer(recipe, tridiagonal, vectors, most_leaf),
            (None, true) => {
                found = recipe.temporary(1, n);
                recipe.add(Bisect { tridiagonal, values: found });
            }
        }
        if let Some(vectors) = vectors {
            Reflectors::new(recipe, work, reduced.tau).by_columns().apply_once(recipe, vectors, false);
        }
        recipe.add(Finish { found, peak, values, vectors });
        self.bound_scratch(recipe)
    }

    /// Small matrices need tables and padding out of all proportion, so a long batch of them goes in equal waves.
    fn bound_scratch(&self, recipe: &mut Recipe) -> Result<()> {
        const TIMES_THE_MATRICES: u64 = 4;
        const ALLOWANCE: u64 = 16 << 20;
        let Some(caps) = &recipe.caps else { return Ok(()) };
        let needed = plan(recipe, caps, recipe.batch)?.slots.last().map_or(0, |scratch| scratch.bytes);
        let matrices = (self.a.shape.len() as u64).saturating_mul(recipe.real.bytes() as u64);
        let waves = needed.div_ceil(matrices.saturating_mul(TIMES_THE_MATRICES).saturating_add(ALLOWANCE));
        recipe.most_at_once = recipe.batch.div_ceil(waves.max(1) as usize);
        Ok(())
    }
}

/// What an [`Eigh`] gave, on the host.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Eigen<T> {
    /// Each matrix's eigenvalues, in ascending order.
    pub values: Vec<T>,
    /// Each matrix's Q, whose columns are the eigenvectors. It is empty if they were not asked for.
    pub vectors: Vec<T>,
}

impl<T: Clone> Eigen<T> {
    /// The part of a batch's, with vectors, that one `matrix` of order `n` has.
    #[doc(hidden)]
    #[must_use]
    pub fn of_matrix(&self, matrix: usize, n: usize) -> Self {
        Self {
            values: self.values[matrix * n..][..n].into(),
            vectors: self.vectors[matrix * n * n..][..n * n].into(),
        }
    }
}

impl<T> From<Outputs<T>> for Eigen<T> {
    fn from(outputs: Outputs<T>) -> Self {
        let mut arrays = outputs.arrays.into_iter();
        Self { values: arrays.next().unwrap_or_default(), vectors: arrays.next().unwrap_or_default() }
    }
}

#[cfg(test)]
mod tests {
    use gpu_core::{Capabilities, profiles};

    use super::*;

    fn scratch_bytes(eigh: Eigh, caps: &Capabilities) -> Result<u64> {
        eigh.check()?;
        let mut recipe = Recipe::new(&eigh.inputs(), &eigh.outputs(), Some(caps));
        eigh.write(&mut recipe)?;
        Ok(plan(&recipe, caps, eigh.batch())?.slots.last().map_or(0, |scratch| scratch.bytes))
    }

    #[test]
    fn scratch_is_at_most_four_times_the_input_and_a_long_batch_goes_in_waves() {
        for caps in profiles::all() {
            for [batch, n] in [
                [100_000, 8],
                [4096, 32],
                [4096, 33],
                [9000, 65],
                [40, 176],
                [40, 352],
                [640, 512],
                [8, 1000],
                [1, 2048],
            ] {
                let eigh = Eigh::new([batch, n, n]);
                let (scratch, input) = (scratch_bytes(eigh, &caps).unwrap(), eigh.inputs()[0].bytes());
                assert!(
                    scratch <= 4 * input + (16 << 20),
                    "{scratch} for {batch} x {n} on {}",
                    caps.identity.name
                );
            }
            assert!(scratch_bytes(Eigh::new([200_000, 64, 64]), &caps).unwrap() <= 2 << 30);
        }
    }

    #[test]
    fn what_is_beyond_it_is_refused() {
        let refusal = |eigh| scratch_bytes(eigh, &profiles::h100()).unwrap_err().to_string();
        assert!(refusal(Eigh::new([1, 3, 4])).contains("must be square"));
        assert!(refusal(Eigh::new([1, 65_537, 65_537])).contains("up to 65536"));
        assert!(refusal(Eigh::new([1, 3, 3]).with_element(ElementType::I32)).contains("not i32"));
    }
}
