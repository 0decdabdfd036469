//! Fills a matrix from another.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};

use crate::Strides;
use crate::host::Memory;
use crate::kernels::{Words, cuda, wgsl};
use crate::part::Part;
use crate::recipe::{Recipe, Step};
use crate::wave::Wave;

const THREADS: usize = 256;

/// What a copy does on its way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    /// The source is taken to be zero below its diagonal.
    pub upper: bool,
    /// Beyond the source the entries are zero, but for this on a diagonal that starts just below it.
    pub diagonal: f64,
    /// Another part that has a say in the result.
    pub marks: Option<(Marking, Part)>,
}

gpu_core::choices! {
    /// What the marks of a [`Fill`] do.
    pub enum Marking {
        /// Each row is negated if that entry of the marks' diagonal is negative.
        RowSigns,
        /// Each column is.
        ColumnSigns,
        /// The whole matrix is NaN if its status is not 0.
        Status,
    }
}

gpu_core::choices! {
    pub(super) enum SourceType { Real, FromBf16, FromF16 }
}

gpu_core::arguments! {
    pub(super) struct CopyArguments {
        source: Option<Region> as { cuda: "const char", wgsl: "u32" },
        to: Region as { cuda: "real", wgsl: "Stored" },
        /// Values whose signs the rows or columns take on, or statuses.
        marks: Option<Region> as { cuda: "const char", wgsl: "u32" },
        batch: usize,
        rows: usize,
        columns: usize,
        to_strides: Strides,
        from_rows: usize,
        from_columns: usize,
        from_strides: Strides,
        /// Whether the source is zero below its diagonal.
        upper: bool,
        marking: Marking,
        /// From one matrix's marks to the next's.
        marks_stride: usize,
        /// From one mark to the next.
        marks_step: usize,
        marks_count: usize,
        diagonal: Words,
    }
}

gpu_core::kernel! {
    pub(super) struct CopyKernel {
        double: bool = false,
        source_type: SourceType = SourceType::Real,
    }
    entry: "dense_copy",
    sources: [cuda("dense/copy.cu"), wgsl("dense/copy.wgsl")],
    arguments: CopyArguments,
}

struct Copying {
    from: Part,
    to: Part,
    fill: Fill,
}

impl Recipe {
    /// Fills `to` from `from`, which may be the same part, a smaller one, or one of f16 or bf16.
    pub fn copy(&mut self, from: Part, to: Part, fill: Fill) {
        if !to.is_empty() {
            self.add(Copying { from, to, fill });
        }
    }

    /// Makes `to` the identity, or as much of it as fits.
    pub fn identity(&mut self, to: Part) {
        self.copy(to.rows(0..0), to, Fill { diagonal: 1.0, ..Fill::default() });
    }
}

impl Step for Copying {
    fn reads(&self) -> Vec<Part> {
        [self.from].into_iter().chain(self.fill.marks.map(|(_, marks)| marks)).collect()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.to]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let Self { from, to, fill: Fill { upper, diagonal, marks } } = *self;
        let source_type = match from.element {
            ElementType::Bf16 => SourceType::FromBf16,
            ElementType::F16 => SourceType::FromF16,
            _ => SourceType::Real,
        };
        let (marking, marks) = marks.unwrap_or((Marking::RowSigns, to.rows(0..0)));
        let marks_strides = wave.strides(marks);
        let arguments = CopyArguments {
            source: wave.region_if_any(from),
            to: wave.region(to),
            marks: wave.region_if_any(marks),
            batch: wave.matrices.len(),
            rows: to.height,
            columns: to.width,
            to_strides: wave.strides(to),
            from_rows: from.height,
            from_columns: from.width,
            from_strides: wave.strides(from),
            upper,
            marking,
            marks_stride: marks_strides.matrix,
            marks_step: marks_strides.row + marks_strides.column,
            marks_count: marks.height.min(marks.width),
            diagonal: Words::new(diagonal, wave.real),
        };
        let kernel = CopyKernel { double: wave.real == ElementType::F64, source_type }.on(wave.caps);
        let grid = wave.caps.folded_grid(wave.shape(to).len().div_ceil(THREADS));
        wave.plan.call(kernel, arguments, grid, THREADS);
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { from, to, fill: Fill { upper, diagonal, marks } } = *self;
        let mut own = std::mem::take(&mut memory[to]);
        let is_negative = |marks: Part, line: usize| {
            line < marks.height.min(marks.width) && memory[marks][marks.at(line, line)].is_sign_negative()
        };
        crate::host::each_entry(to, |i, j| {
            let is_inside = i < from.height && j < from.width && !(upper && i > j);
            let x = match is_inside {
                true if from.array == to.array => own[from.at(i, j)],
                true => memory[from][from.at(i, j)],
                false if i == from.height + j => diagonal,
                false => 0.0,
            };
            own[to.at(i, j)] = match marks {
                Some((Marking::RowSigns, marks)) if is_inside && is_negative(marks, i) => -x,
                Some((Marking::ColumnSigns, marks)) if is_inside && is_negative(marks, j) => -x,
                Some((Marking::Status, status)) if memory[status][0] != 0.0 => f64::NAN,
                _ => x,
            };
        });
        memory[to] = own;
        Ok(())
    }
}
