//! The kernels that hold a strip in registers, and the B200's kernel for their updates.

use gpu_core::Region;
use gpu_core::declare::{Declaration, Specialise};
use kernwright_kernels_cuda::source;

use crate::Strides;

pub(super) const ALL: &[&Declaration] = &[StripKernel::DECLARATION, Tcgen05Kernel::DECLARATION];

gpu_core::arguments! {
    pub(super) struct StripArguments {
        a: Region as { cuda: "const float" },
        h: Region as { cuda: "float" },
        tau: Region as { cuda: "float" },
        /// A lone strip needs none.
        scratch: Option<Region> as { cuda: "char" },
        m: usize,
        n: usize,
        a_strides: Strides,
        h_strides: Strides,
        scratch_stride: usize,
        reflectors_offset: usize,
        /// Whether graded strips are looked for, and updated in f32.
        keeps_rows: bool,
        first_strip: usize,
        strip_step: usize,
        strips: usize,
        /// The block reflectors to apply.
        first_block: usize,
        end_block: usize,
        /// Whether to factor the strip afterwards. It is then `end_block`.
        factor: bool,
        /// Columns are scaled to magnitudes below 2 to this power.
        top_exponent: usize,
    }
}

gpu_core::kernel! {
    /// Updates and factors a strip.
    pub(super) struct StripKernel {
        warps: usize = 8,
        /// The tiles of 16 rows in a warp.
        tiles: usize = 4,
        clustered: bool = false,
        resident_blocks: usize = 2,
        shared_bytes: usize = 104_832,
        /// Whether H's columns are contiguous, but do not start at multiples of 16 bytes.
        unaligned: bool = false,
    }
    entry: "qr_strip",
    sources: [source("qr/strip.cu")],
    arguments: StripArguments,
}

gpu_core::kernel! {
    /// Updates four strips at once with tcgen05.
    pub(super) struct Tcgen05Kernel {
        cluster: usize = 1,
        stages: usize = 4,
        /// Of tensor memory.
        columns: usize = 128,
        shared_bytes: usize = 98_400,
    }
    entry: "qr_update_tcgen05",
    sources: [source("qr/update_tcgen05.cu")],
    arguments: StripArguments,
}
