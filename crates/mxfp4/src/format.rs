//! The shape of an MXFP4 matrix and the order of its bytes.

use std::fmt;

use gpu_core::{Result, require};

/// The elements that share a scale.
pub const BLOCK: usize = 32;
/// The size of a block's codes. Element k is in byte k / 2, in the low nibble if k is even.
pub(crate) const BLOCK_BYTES: usize = BLOCK / 2;
/// The blocks of a *step*: the part of K that the kernels take at a time.
pub(crate) const STEP_BLOCKS: usize = 4;
/// In every layout, so many rows lie together, and are a matrix of that layout.
pub(crate) const BAND_ROWS: usize = 256;

/// The order of a matrix's blocks and scales. A block's 16 bytes stay together in all of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Row-major codes `[rows, columns / 2]` and scales `[rows, columns / 32]`, as files hold them.
    #[default]
    Plain,
    /// AMD aiter's `shuffle_weight(layout=(16, 16))` codes and `e8m0_shuffle` scales. Rows must be a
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

/// The shape and layout of an MXFP4 matrix, or of a stack of them. For weights, the rows are N and the columns K.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    rows: usize,
    columns: usize,
    layout: Layout,
    experts: usize,
}

impl Format {
    /// Checks that `columns` is a multiple of 32, and that `layout` can hold the shape.
    pub fn new(rows: usize, columns: usize, layout: Layout) -> Result<Self> {
        require!(
            columns.is_multiple_of(BLOCK),
            "MXFP4 needs K to be a multiple of {BLOCK}, but it is {columns}"
        );
        require!(
            layout != Layout::AiterShuffled || (rows.is_multiple_of(16) && columns.is_multiple_of(64)),
            "aiter's layout needs a multiple of 16 rows and of 64 columns, but the matrix is {rows} x {columns}"
        );
        require!(addressable(rows, columns), "a matrix of {rows} x {columns} is more than can be addressed");
        Ok(Self { rows, columns, layout, experts: 1 })
    }

    /// The same shape in another layout.
    pub fn with_layout(self, layout: Layout) -> Result<Self> {
        Self::new(self.rows, self.columns, layout)?.with_experts(self.experts)
    }

    /// A stack of so many such matrices. The codes of each follow those of the last, padding included, and
    /// likewise the scales.
    pub fn with_experts(self, experts: usize) -> Result<Self> {
        let rows = self.rows.saturating_add(256).saturating_mul(experts);
        require!(
            addressable(rows, self.columns),
            "{experts} matrices of {self} are more than can be addressed"
        );
        Ok(Self { experts, ..self })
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
        BLOCK_BYTES
            * if self.layout == Layout::Prepacked {
                self.scales_bytes()
            } else {
                self.experts * self.rows * self.blocks()
            }
    }

    /// The size of the scales, padding included.
    pub fn scales_bytes(self) -> usize {
        let (rows, blocks) = self.padded();
        self.experts * rows * blocks
    }

    /// One matrix like these, of so many `rows`.
    pub(crate) fn with_rows(self, rows: usize) -> Self {
        Self { rows, experts: 1, ..self }
    }

    /// The blocks in a row.
    pub(crate) fn blocks(self) -> usize {
        self.columns / BLOCK
    }

    /// The steps in a row.
    pub(crate) fn steps(self) -> usize {
        self.blocks().div_ceil(STEP_BLOCKS)
    }

    /// The rows and blocks that the scales have room for.
    pub(crate) fn padded(self) -> (usize, usize) {
        let (rows, blocks) = match self.layout {
            Layout::Plain => (1, 1),
            Layout::AiterShuffled => (256, 8),
            Layout::NvidiaTiled => (128, 4),
            Layout::Prepacked => (64, 4),
        };
        (self.rows.next_multiple_of(rows), self.blocks().next_multiple_of(blocks))
    }

    /// The first byte of the codes of block `g` of row `r`, and the byte of its scale. Rows count on through a stack.
    pub(crate) fn locate(self, r: usize, g: usize) -> (usize, usize) {
        if r >= self.rows {
            let (one, (codes, scale)) =
                (Self { experts: r / self.rows, ..self }, self.locate(r % self.rows, g));
            return (one.codes_bytes() + codes, one.scales_bytes() + scale);
        }
        let (blocks, padded) = (self.blocks(), self.padded().1);
        let plain = r * blocks + g;
        let (block, scale) = match self.layout {
            Layout::Plain => (plain, plain),
            Layout::AiterShuffled => (
                (r / 16 * blocks + g) * 16 + r % 16,
                r / 32 * 32 * padded + g / 8 * 256 + g % 4 * 64 + r % 16 * 4 + g / 4 % 2 * 2 + r / 16 % 2,
            ),
            Layout::NvidiaTiled => {
                (plain, r / 128 * 128 * padded + g / 4 * 512 + r % 32 * 16 + r / 32 % 4 * 4 + g % 4)
            }
            Layout::Prepacked => {
                let (tile, lane) =
                    (r / 64 * 64 * padded + g / 4 * 256 + r / 16 % 4 * 64, r % 16 / 2 * 4 + g % 4);
                (tile + r % 2 * 32 + lane, tile + 2 * lane + r % 2)
            }
        };
        (block * BLOCK_BYTES, scale)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.experts != 1 {
            write!(f, "{} x ", self.experts)?;
        }
        write!(f, "{} x {} ({:?})", self.rows, self.columns, self.layout)
    }
}

/// Whether a matrix's size in bytes, padded in any layout and of any type, is far from overflow.
pub(crate) fn addressable(rows: usize, columns: usize) -> bool {
    rows.saturating_add(256).saturating_mul(columns.saturating_add(256)) <= usize::MAX >> 4
}
