//! The shape of a 4-bit matrix and the order of its bytes.

use std::fmt;

use gpu_core::{Result, require};

use crate::Encoding;

/// The elements of a block. In MXFP4 they share a scale.
pub const BLOCK: usize = 32;
/// The size of a block's codes. Element k is in byte k / 2, in the low nibble if k is even.
pub(crate) const BLOCK_BYTES: usize = BLOCK / 2;
/// The blocks of a *step*: the part of K that the kernels take at a time.
pub(crate) const STEP_BLOCKS: usize = 4;
/// In every layout, so many rows lie together, and are a matrix of that layout.
pub(crate) const BAND_ROWS: usize = 256;
/// No layout adds more rows, or more columns, than this.
const MOST_PADDING: usize = 256;

/// The order of a matrix's codes and scales. The codes that share a scale stay together in all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Row-major codes `[rows, columns / 2]` and scales `[rows, columns / 32]`, or 16 in NVFP4, as files hold them.
    #[default]
    Plain,
    /// AMD aiter's `shuffle_weight(layout=(16, 16))` codes and `e8m0_shuffle` scales, for MXFP4. Rows must be a
    /// multiple of 16 and columns of 64. The scales are padded to 256 rows and 8 blocks.
    AiterShuffled,
    /// Plain codes, and scales in the 128 x 4 tiles of cuBLASLt and torchao's `to_blocked`.
    NvidiaTiled,
    /// The order in which Kernwright's kernels read weights fastest, for any M. It may change between
    /// releases, so it is not for storing.
    Prepacked,
}

impl Layout {
    /// Every layout.
    pub const ALL: &[Self] = &[Self::Plain, Self::AiterShuffled, Self::NvidiaTiled, Self::Prepacked];
}

/// The encoding, shape and layout of a matrix, or of a stack of them. For weights, the rows are N and the columns K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    encoding: Encoding,
    rows: usize,
    columns: usize,
    layout: Layout,
    experts: usize,
}

impl Format {
    /// MXFP4. It checks that `columns` is a multiple of 32, and that `layout` can hold the shape.
    pub fn new(rows: usize, columns: usize, layout: Layout) -> Result<Self> {
        Self::of(Encoding::Mxfp4, rows, columns, layout)
    }

    /// The same in any `encoding`, of whose [span](Encoding::span) `columns` must be a multiple.
    pub fn of(encoding: Encoding, rows: usize, columns: usize, layout: Layout) -> Result<Self> {
        let span = encoding.span();
        require!(
            columns.is_multiple_of(span),
            "{encoding} needs K to be a multiple of {span}, but it is {columns}"
        );
        require!(encoding.traits().layouts.contains(&layout), "the layout {layout:?} cannot hold {encoding}");
        require!(
            layout != Layout::AiterShuffled || (rows.is_multiple_of(16) && columns.is_multiple_of(64)),
            "aiter's layout needs a multiple of 16 rows and of 64 columns, but the matrix is {rows} x {columns}"
        );
        require!(addressable(rows, columns), "a matrix of {rows} x {columns} is more than can be addressed");
        Ok(Self { encoding, rows, columns, layout, experts: 1 })
    }

    /// The same shape in another layout.
    pub fn with_layout(self, layout: Layout) -> Result<Self> {
        Self::of(self.encoding, self.rows, self.columns, layout)?.with_experts(self.experts)
    }

    /// A stack of so many such matrices. The codes of each follow those of the last, padding included, and
    /// likewise the scales.
    pub fn with_experts(self, experts: usize) -> Result<Self> {
        let rows = self.rows.saturating_add(MOST_PADDING).saturating_mul(experts);
        require!(
            addressable(rows, self.columns),
            "{experts} matrices of {self} are more than can be addressed"
        );
        Ok(Self { experts, ..self })
    }

    /// How its codes are scaled.
    pub fn encoding(self) -> Encoding {
        self.encoding
    }

    /// The matrices in it.
    pub fn experts(self) -> usize {
        self.experts
    }

    /// The rows of one matrix, without padding.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// Its columns, counted in elements.
    pub fn columns(self) -> usize {
        self.columns
    }

    /// The order of its codes and scales.
    pub fn layout(self) -> Layout {
        self.layout
    }

    /// The size of the codes, padding included.
    pub fn codes_bytes(self) -> usize {
        self.encoding.span_bytes()
            * if self.layout == Layout::Prepacked {
                self.scales_bytes()
            } else {
                self.experts * self.rows * self.spans()
            }
    }

    /// The size of the scales, padding included.
    pub fn scales_bytes(self) -> usize {
        let (rows, spans) = self.padded();
        self.experts * rows * spans
    }

    /// The number of its tensor scales: one for each row of each matrix, if its encoding has any. In every layout they
    /// are in the order of the rows, with no padding.
    pub fn tensor_scales(self) -> usize {
        if self.encoding.has_tensor_scales() { self.experts * self.rows } else { 0 }
    }

    pub(crate) fn tensor_scales_bytes(self) -> usize {
        self.tensor_scales() * size_of::<f32>()
    }

    /// What the kernels that multiply read: itself, or else its prepacked copy.
    pub(crate) fn as_read(self) -> Self {
        if self.encoding.traits().is_read_in_any_layout {
            self
        } else {
            Self { layout: Layout::Prepacked, ..self }
        }
    }

    /// Plain MXFP4 with a block in each row.
    pub(crate) fn of_blocks(blocks: usize) -> Self {
        Self { encoding: Encoding::Mxfp4, rows: blocks, columns: BLOCK, layout: Layout::Plain, experts: 1 }
    }

    /// One matrix like these, of so many `rows`.
    pub(crate) fn with_rows(self, rows: usize) -> Self {
        Self { rows, experts: 1, ..self }
    }

    /// The blocks in a row. The last may be only half there.
    pub(crate) fn blocks(self) -> usize {
        self.columns.div_ceil(BLOCK)
    }

    /// The spans in a row.
    pub(crate) fn spans(self) -> usize {
        self.columns / self.encoding.span()
    }

    /// The steps in a row.
    pub(crate) fn steps(self) -> usize {
        self.blocks().div_ceil(STEP_BLOCKS)
    }

    /// The rows and spans that the scales have room for.
    pub(crate) fn padded(self) -> (usize, usize) {
        let (rows, spans) = match self.layout {
            Layout::Plain => (1, 1),
            Layout::AiterShuffled => (256, 8),
            Layout::NvidiaTiled => (128, 4),
            Layout::Prepacked => (64, STEP_BLOCKS * self.encoding.block_spans()),
        };
        (self.rows.next_multiple_of(rows), self.spans().next_multiple_of(spans))
    }

    /// The first byte of the codes of span `g` of row `r`, and the byte of its scale. Rows count on through a stack.
    /// It mirrors each kernel language's mxfp4/layouts file.
    pub(crate) fn locate(self, r: usize, g: usize) -> (usize, usize) {
        if r >= self.rows {
            let (one, (codes, scale)) =
                (Self { experts: r / self.rows, ..self }, self.locate(r % self.rows, g));
            return (one.codes_bytes() + codes, one.scales_bytes() + scale);
        }
        let (spans, padded) = (self.spans(), self.padded().1);
        let plain = r * spans + g;
        let (span, scale) = match self.layout {
            Layout::Plain => (plain, plain),
            Layout::AiterShuffled => (
                (r / 16 * spans + g) * 16 + r % 16,
                r / 32 * 32 * padded + g / 8 * 256 + g % 4 * 64 + r % 16 * 4 + g / 4 % 2 * 2 + r / 16 % 2,
            ),
            Layout::NvidiaTiled => {
                (plain, r / 128 * 128 * padded + g / 4 * 512 + r % 32 * 16 + r / 32 % 4 * 4 + g % 4)
            }
            Layout::Prepacked => {
                // A block's spans stay together.
                let together = self.encoding.block_spans();
                let (block, within, padded) = (g / together, g % together, padded / together);
                let (tile, lane) =
                    (r / 64 * 64 * padded + block / 4 * 256 + r / 16 % 4 * 64, r % 16 / 2 * 4 + block % 4);
                (
                    (tile + r % 2 * 32 + lane) * together + within,
                    (tile + 2 * lane + r % 2) * together + within,
                )
            }
        };
        (span * self.encoding.span_bytes(), scale)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.experts != 1 {
            write!(f, "{} x ", self.experts)?;
        }
        write!(f, "{} x {} ({:?}{})", self.rows, self.columns, self.layout, self.encoding.setting())
    }
}

/// Whether a matrix's size in bytes, padded in any layout and of any type, is far from overflow.
pub(crate) fn addressable(rows: usize, columns: usize) -> bool {
    rows.saturating_add(MOST_PADDING).saturating_mul(columns.saturating_add(MOST_PADDING)) <= usize::MAX >> 4
}
