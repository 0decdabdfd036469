//! Fills a matrix from another.

use gpu_core::declare::Specialise;
use gpu_core::{ElementType, Region, Result};

use crate::Strides;
use crate::host::vector::{guard_exponent, scaled, unit_exponent};
use crate::host::{Memory, each_entry};
use crate::kernels::{Words, cuda, dynamic_shared, wgsl};
use crate::part::Part;
use crate::recipe::{Recipe, Step};
use crate::wave::Wave;

const THREADS: usize = 128;
/// A block's tile has 2 to this power entries, and this many rows and columns where a matrix is large.
const TILE_BITS: u32 = 10;
const SIDE: usize = 32;
const LEVEL_EXPONENT: i32 = 40;

/// What a copy does on its way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fill {
    /// The source is taken to be zero below its diagonal.
    pub upper: bool,
    /// Beyond the source the entries are zero, but for this on the diagonal.
    pub diagonal: f64,
    /// Beyond the source the entries are instead fixed values in no pattern, with magnitudes from 1 to 2.
    pub probes: bool,
    /// Another part that has a say in the result.
    pub marks: Option<(Marking, Part)>,
}

impl Fill {
    /// One with only these marks.
    pub fn marked(marking: Marking, marks: Part) -> Self {
        Self { marks: Some((marking, marks)), ..Self::default() }
    }
}

gpu_core::choices! {
    /// What the marks of a [`Fill`] do. Signs are on their diagonal, and the others are one row, with one for each column.
    pub enum Marking {
        /// Each row is negated if its mark is negative.
        RowSigns,
        /// Each column is.
        ColumnSigns,
        /// The diagonal is the square root of the one mark.
        RootOnDiagonal,
        /// The one mark is the matrix's largest magnitude, which is scaled to about 2^40 so that the squares of the
        /// widest range of entries can be summed. If it is not finite, the matrix becomes zero.
        Level,
        /// The same, to between 1 and 2.
        Unit,
        /// Each column is divided by its mark.
        OverNorms,
        /// A mark is its column's largest magnitude. If that is extreme, the column is scaled by a power of two, so that
        /// nothing made of it over- or underflows. If it is not finite, the column becomes zero.
        Guard,
        /// Undoes that scaling, and makes a column NaN if its mark is not finite.
        Unguard,
        /// The same, on and above the diagonal only.
        UnguardUpper,
    }
}

gpu_core::choices! {
    pub(super) enum SourceType { Real, FromBf16, FromF16 }
}

gpu_core::arguments! {
    pub(super) struct CopyArguments {
        source: Option<Region> as { cuda: "const char", wgsl: "u32" },
        to: Region as { cuda: "real", wgsl: "Stored" },
        marks: Option<Region> as { cuda: "const real", wgsl: "Stored" },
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
        probes: bool,
        /// A tile's rows and columns are 2 to these powers.
        row_bits: u32,
        column_bits: u32,
        tiles_down: usize,
        tiles_across: usize,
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

    /// Fills `to` as a copy does beyond its source.
    pub fn fill(&mut self, to: Part, fill: Fill) {
        self.copy(to.rows(0..0), to, fill);
    }

    /// Makes `to` the identity, or as much of it as fits.
    pub fn identity(&mut self, to: Part) {
        self.fill(to, Fill { diagonal: 1.0, ..Fill::default() });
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
        let Self { from, to, fill: Fill { upper, diagonal, probes, marks } } = *self;
        let source_type = match from.element {
            ElementType::Bf16 => SourceType::FromBf16,
            ElementType::F16 => SourceType::FromF16,
            _ => SourceType::Real,
        };
        let (marking, marks) = marks.unwrap_or((Marking::RowSigns, to.rows(0..0)));
        let marks_strides = wave.strides(marks);
        let (row_bits, column_bits) = tile_bits(to);
        let (tiles_down, tiles_across) =
            (to.height.div_ceil(1 << row_bits), to.width.div_ceil(1 << column_bits));
        let stacks = wave.matrices.len().div_ceil(1 << (TILE_BITS - row_bits - column_bits));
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
            marks_count: count(marking, marks),
            diagonal: Words::new(diagonal, wave.real),
            probes,
            row_bits,
            column_bits,
            tiles_down,
            tiles_across,
        };
        let kernel = CopyKernel { double: wave.is_double(), source_type }.on(wave.caps);
        let shared = dynamic_shared(wave.caps, SIDE * (SIDE + 1) * wave.real.bytes());
        wave.plan
            .call(kernel, arguments, wave.caps.folded_grid(stacks * tiles_down * tiles_across), THREADS)
            .shared(shared);
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { from, to, fill: Fill { upper, diagonal, probes, marks } } = *self;
        let mut own = std::mem::take(&mut memory[to]);
        each_entry(to, |i, j| {
            let is_inside = i < from.height && j < from.width && !(upper && i > j);
            let x = match is_inside {
                true if from.array == to.array => own[from.at(i, j)],
                true => memory[from][from.at(i, j)],
                false if probes => probe_value(i + j * to.height),
                false if i == j => diagonal,
                false => 0.0,
            };
            own[to.at(i, j)] = marks.map_or(x, |(marking, marks)| {
                let line = match marking {
                    Marking::RowSigns => i,
                    Marking::RootOnDiagonal | Marking::Level | Marking::Unit => 0,
                    _ => j,
                };
                if line >= count(marking, marks) {
                    return x;
                }
                let mark = memory[marks][marks.at(line.min(marks.height - 1), line)];
                match marking {
                    Marking::RowSigns | Marking::ColumnSigns if is_inside && mark.is_sign_negative() => -x,
                    Marking::RootOnDiagonal if i == j => mark.sqrt(),
                    Marking::Level if mark.is_finite() => scaled(x, unit_exponent(&[mark]) + LEVEL_EXPONENT),
                    Marking::Unit if mark.is_finite() => scaled(x, unit_exponent(&[mark])),
                    Marking::Level | Marking::Unit => 0.0,
                    Marking::OverNorms => x / mark,
                    Marking::Guard => guard_exponent(mark).map_or(0.0, |exponent| scaled(x, exponent)),
                    Marking::UnguardUpper if i > j => x,
                    Marking::Unguard | Marking::UnguardUpper => {
                        guard_exponent(mark).map_or(f64::NAN, |exponent| scaled(x, -exponent))
                    }
                    _ => x,
                }
            });
        });
        memory[to] = own;
        Ok(())
    }
}

fn count(marking: Marking, marks: Part) -> usize {
    match marking {
        Marking::RowSigns | Marking::ColumnSigns => marks.height.min(marks.width),
        _ => marks.width,
    }
}

/// A square tile, or one that is longer where the matrix is narrow. It is smaller where much of that would be empty.
fn tile_bits(to: Part) -> (u32, u32) {
    /// Lines of 8 entries still fill a sector of memory.
    const LEAST_BITS: u32 = 3;
    let [rows, columns] = [to.height, to.width].map(|extent| extent.next_power_of_two().ilog2());
    let row_bits = rows.min(TILE_BITS - columns.min(SIDE.ilog2()));
    let snug = |extent: usize, bits: u32| {
        let is_mostly_full = |&bits: &u32| 4 * extent.next_multiple_of(1 << bits) <= 5 * extent;
        (LEAST_BITS..=bits).rev().find(is_mostly_full).unwrap_or(bits.min(LEAST_BITS))
    };
    (snug(to.height, row_bits), snug(to.width, columns.min(TILE_BITS - row_bits)))
}

/// As the kernels' function of that name.
fn probe_value(index: usize) -> f64 {
    let bits = ((index as u32).wrapping_add(1).wrapping_mul(0x9e37_79b1) >> 7).wrapping_mul(0x85eb_ca6b);
    (1.0 + f64::from(bits >> 15 & 0xffff) / 65536.0) * if bits >> 31 == 1 { -1.0 } else { 1.0 }
}
