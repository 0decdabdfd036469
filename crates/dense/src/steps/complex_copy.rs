//! Fills a complex matrix from another, each of which may be stacked or embedded.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result, pieces};
use num_complex::Complex;

use super::product_kernels::Form;
use crate::Strides;
use crate::complex_view::ComplexView;
use crate::host::Memory;
use crate::host::vector::{scaled, unit_exponent};
use crate::kernels::{cuda, wgsl};
use crate::part::Part;
use crate::recipe::{Recipe, Step};
use crate::wave::Wave;

const THREADS: usize = 256;
/// The rows that the host takes of each column in turn, so that a transposition stays in cache.
const HOST_ROWS: usize = 64;

/// What a complex copy does on its way, in the order of its fields. Beyond the source, entries are zero.
#[derive(Clone, Copy, Debug)]
pub struct ComplexFill {
    /// The entries of the source that count.
    pub form: Form,
    /// What becomes of the diagonal.
    pub diagonal: Diagonal,
    /// Whether each entry is conjugated.
    pub conjugates: bool,
    /// One column, with a mark for each row or column of the target. Any past its end are left as they are.
    pub marks: Option<(ComplexMarking, ComplexView)>,
}

impl ComplexFill {
    /// It changes nothing.
    pub const PLAIN: Self =
        Self { form: Form::General, diagonal: Diagonal::Kept, conjugates: false, marks: None };
    /// It keeps the upper triangle.
    pub const UPPER: Self = Self { form: Form::Upper, ..Self::PLAIN };

    /// The same, with these marks.
    #[must_use]
    pub fn marked(self, marking: ComplexMarking, marks: ComplexView) -> Self {
        Self { marks: Some((marking, marks)), ..self }
    }
}

gpu_core::choices! {
    /// What a complex copy leaves on the diagonal.
    pub enum Diagonal {
        /// The source's.
        Kept,
        /// 0.
        Zeros,
        /// 1.
        Ones,
    }
}

gpu_core::choices! {
    /// What the marks of a [`ComplexFill`] do.
    pub enum ComplexMarking {
        /// Each row is multiplied by its mark.
        RowFactors,
        /// Each row is multiplied by the number of modulus 1 that would make its mark real, and not negative.
        RowPhases,
        /// A mark is its column's largest part, which is scaled to between 1 and 2. If it is not finite, the column
        /// becomes zero.
        ToUnit,
        /// Undoes that on and above the diagonal, where it makes a column NaN if its mark is not finite.
        UpperFromUnit,
    }
}

gpu_core::arguments! {
    /// A [`ComplexView`], for the kernels.
    pub(super) struct Side {
        rows: usize,
        columns: usize,
        strides: Strides,
        has_imaginary_parts: bool,
    }
}

gpu_core::arguments! {
    pub(super) struct ComplexCopyArguments {
        source: Option<Region> as { cuda: "const real", wgsl: "Stored" },
        to: Region as { cuda: "real", wgsl: "Stored" },
        marks: Option<Region> as { cuda: "const real", wgsl: "Stored" },
        batch: usize,
        source_side: Side,
        to_side: Side,
        marks_side: Side,
        /// From an entry of the target to i times that entry, or 0.
        twin: usize,
        form: Form,
        diagonal: Diagonal,
        conjugates: bool,
        marking: ComplexMarking,
    }
}

gpu_core::kernel! {
    pub(super) struct ComplexCopyKernel {
        double: bool = false,
    }
    entry: "dense_complex_copy",
    sources: [cuda("dense/complex_copy.cu"), wgsl("dense/complex_copy.wgsl")],
    arguments: ComplexCopyArguments,
}

struct ComplexCopy {
    from: ComplexView,
    to: ComplexView,
    fill: ComplexFill,
}

impl Recipe {
    /// Fills `to` from `from`, which may be the same view, or a smaller one.
    pub fn copy_complex(
        &mut self,
        from: impl Into<ComplexView>,
        to: impl Into<ComplexView>,
        fill: ComplexFill,
    ) {
        let (from, to) = (from.into(), to.into());
        if !to.part.is_empty() {
            self.add(ComplexCopy { from, to, fill });
        }
    }

    /// Makes `to` as much of the identity as fits, and then applies any `marks`.
    pub fn complex_identity(&mut self, to: ComplexView, marks: Option<(ComplexMarking, ComplexView)>) {
        let fill = ComplexFill { diagonal: Diagonal::Ones, marks, ..ComplexFill::PLAIN };
        self.copy_complex(to.part.rows(0..0), to, fill);
    }
}

impl Step for ComplexCopy {
    fn reads(&self) -> Vec<Part> {
        [self.from.part].into_iter().chain(self.fill.marks.map(|(_, marks)| marks.part)).collect()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.to.part]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { from, to, fill: ComplexFill { form, diagonal, conjugates, marks } }, batch) =
            (self, wave.matrices.len());
        let side = |&ComplexView { height, width, strides, has_imaginary_parts, .. }: &ComplexView| Side {
            rows: height,
            columns: width,
            strides: strides.normalised([batch, height, width].into()),
            has_imaginary_parts,
        };
        let arguments = ComplexCopyArguments {
            source: wave.region_if_any(from.part),
            to: wave.region(to.part),
            marks: marks.and_then(|(_, marks)| wave.region_if_any(marks.part)),
            batch,
            source_side: side(from),
            to_side: side(to),
            marks_side: side(&marks.map_or(to.part.rows(0..0).into(), |(_, marks)| marks)),
            twin: to.twin,
            form: *form,
            diagonal: *diagonal,
            conjugates: *conjugates,
            marking: marks.map_or(ComplexMarking::RowFactors, |(marking, _)| marking),
        };
        let kernel = ComplexCopyKernel { double: wave.is_double() }.on(wave.caps);
        let grid = wave.caps.folded_grid((batch * to.height * to.width).div_ceil(THREADS));
        wave.plan.call(kernel, arguments, grid, THREADS);
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let to = self.to;
        for rows in pieces(0..to.height, HOST_ROWS) {
            for (i, j) in (0..to.width).flat_map(|j| rows.clone().map(move |i| (i, j))) {
                let (x, at) = (self.entry(memory, i, j), to.at(i, j));
                let own = &mut memory[to.part][at..];
                own[0] = x.re;
                if to.has_imaginary_parts {
                    own[1] = x.im;
                }
                if to.twin > 0 {
                    (own[to.twin], own[to.twin + 1]) = (-x.im, x.re);
                }
            }
        }
        Ok(())
    }
}

impl ComplexCopy {
    /// One of the target's, on the host.
    fn entry(&self, memory: &Memory, i: usize, j: usize) -> Complex<f64> {
        let Self { from, fill: ComplexFill { form, diagonal, conjugates, marks }, .. } = *self;
        let read = |view: ComplexView, i, j| {
            let own = &memory[view.part][view.at(i, j)..];
            Complex::new(own[0], if view.has_imaginary_parts { own[1] } else { 0.0 })
        };
        let is_masked = matches!(form, Form::Upper if i > j) || matches!(form, Form::Lower if i < j);
        let x = match diagonal {
            Diagonal::Zeros if i == j => return Complex::ZERO,
            Diagonal::Ones if i == j => Complex::ONE,
            _ if is_masked || i >= from.height || j >= from.width => return Complex::ZERO,
            _ if conjugates => read(from, i, j).conj(),
            _ => read(from, i, j),
        };
        let Some((marking, marks)) = marks else { return x };
        let line =
            if matches!(marking, ComplexMarking::RowFactors | ComplexMarking::RowPhases) { i } else { j };
        if line >= marks.height {
            return x;
        }
        let mark = read(marks, line, 0);
        let exponent = unit_exponent(&[mark.re, mark.im]);
        let times = |x: Complex<f64>, exponent| Complex::new(scaled(x.re, exponent), scaled(x.im, exponent));
        match marking {
            ComplexMarking::RowFactors => x * mark,
            ComplexMarking::RowPhases if mark.im == 0.0 => x * mark.re.signum(),
            ComplexMarking::RowPhases => x * (times(mark, exponent).conj() / times(mark, exponent).norm()),
            ComplexMarking::ToUnit if mark.is_finite() => times(x, exponent),
            ComplexMarking::ToUnit => Complex::ZERO,
            ComplexMarking::UpperFromUnit if i > j => x,
            ComplexMarking::UpperFromUnit if mark.is_finite() => times(x, -exponent),
            ComplexMarking::UpperFromUnit => Complex::new(f64::NAN, f64::NAN),
        }
    }
}
