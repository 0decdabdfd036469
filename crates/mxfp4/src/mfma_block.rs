//! The shape of a block on AMD's matrix cores. It mirrors kernels-hip/src/mxfp4/sums.cuh.

use std::fmt;

use gpu_core::Capabilities;

use crate::kernels::{Type, VALUE_BYTES};
use crate::{Activations, BLOCK};

pub(crate) const WAVE: usize = 64;
/// The rows of each operand in an MFMA tile.
const SIDE: usize = 16;

/// A wave's tiles, and a block's waves.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) m_tiles: usize,
    pub(crate) n_tiles: usize,
    pub(crate) n_waves: usize,
    pub(crate) k_waves: usize,
}

/// What the matrix cores take of A.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operand {
    Mxfp4,
    Fp8,
    /// So many bf16 values, whose sum is an element.
    Bf16 {
        parts: usize,
    },
}

impl Operand {
    pub(crate) fn widened(activations: Activations) -> Self {
        Self::Bf16 { parts: if activations.a_type() == Type::F16 { 2 } else { 1 } }
    }

    pub(crate) fn parts(self) -> usize {
        if let Self::Bf16 { parts } = self { parts } else { 1 }
    }

    /// The size of `SharedTile`.
    fn tile_bytes(self) -> usize {
        const SCALE_BYTES: usize = size_of::<u32>();
        WAVE * match self {
            Self::Mxfp4 => BLOCK / 2 + SCALE_BYTES,
            Self::Fp8 => BLOCK + SCALE_BYTES,
            Self::Bf16 { parts } => parts * BLOCK * VALUE_BYTES,
        }
    }
}

impl Block {
    /// For few rows.
    pub(crate) const fn along_k(m_tiles: usize, n_tiles: usize, k_waves: usize) -> Self {
        Self { m_tiles, n_tiles, n_waves: 1, k_waves }
    }

    /// For many rows, which pass through LDS.
    pub(crate) const fn along_n(m_tiles: usize, n_tiles: usize, n_waves: usize) -> Self {
        Self { m_tiles, n_tiles, n_waves, k_waves: 1 }
    }

    pub(crate) fn rows(self) -> usize {
        SIDE * self.m_tiles
    }

    pub(crate) fn columns(self) -> usize {
        SIDE * self.n_tiles * self.n_waves
    }

    pub(crate) fn waves(self) -> usize {
        self.n_waves * self.k_waves
    }

    /// Two stages of A, or else the waves' sums.
    pub(crate) fn shared_bytes(self, a: Operand) -> usize {
        match self.n_waves {
            1 => self.k_waves * self.rows() * self.columns() * size_of::<f32>(),
            _ => 2 * self.m_tiles * a.tile_bytes(),
        }
    }

    pub(crate) fn fits(self, a: Operand, caps: &Capabilities) -> bool {
        // More tiles of A, counting each part of f16, would not fit the registers.
        let most_tiles = if self.n_waves == 1 { 4 } else { 8 };
        self.m_tiles * a.parts() <= most_tiles && self.shared_bytes(a) <= caps.limits.shared_bytes as usize
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "m{}-n{}x{}-k{}", self.rows(), SIDE * self.n_tiles, self.n_waves, self.k_waves)
    }
}
