//! The portable kernels, and AMD's own for their panels and updates.

use gpu_core::declare::{Declaration, Source, Specialise};
use gpu_core::{Kernel, Region};
use kernwright_dense::kernels::{cuda, wgsl};

use crate::Strides;

pub(crate) const ALL: &[&Declaration] = &[
    ScaleKernel::DECLARATION,
    PanelKernel::DECLARATION,
    GramKernel::DECLARATION,
    GatherKernel::DECLARATION,
    UpdateKernel::DECLARATION,
    WavePanelKernel::DECLARATION,
    MfmaKernel::DECLARATION,
];

const fn hip(file: &'static str) -> Source {
    kernwright_kernels_hip::source(file).with_types("qr/types.cuh")
}

pub(super) fn unchecked(kernel: Kernel) -> Kernel {
    // SAFETY: these kernels stay within the matrices and scratch that `Grid` describes, whatever values those hold.
    unsafe { kernel.unchecked() }
}

gpu_core::arguments! {
    /// How the rows of H from `top` down are cut among blocks.
    #[derive(Clone, Copy)]
    pub(crate) struct Grid {
        m: usize,
        n: usize,
        /// Those of H.
        strides: Strides,
        /// The first row, and the first reflector.
        top: usize,
        chunk_rows: usize,
        chunks: usize,
        strips: usize,
        blocks: usize,
    }
}

gpu_core::choices! {
    pub(super) enum ScaleStage { Measure, Load, Restore }
}

gpu_core::arguments! {
    pub(super) struct ScaleArguments {
        a: Region as { cuda: "const real", wgsl: "Stored" },
        h: Region as { cuda: "real", wgsl: "Stored" },
        /// For each matrix, chunk and column, the magnitude bits of the largest entry.
        peaks: Region as { cuda: "u32", wgsl: "u32" },
        grid: Grid,
        a_strides: Strides,
        stage: ScaleStage,
    }
}

gpu_core::kernel! {
    /// Scales columns on the way in, and R on the way out.
    pub(super) struct ScaleKernel {
        double: bool = false,
        threads: usize = 256,
    }
    entry: "qr_scale",
    sources: [cuda("qr/scale.cu"), wgsl("qr/scale.wgsl")],
    arguments: ScaleArguments,
    finish: unchecked,
}

gpu_core::arguments! {
    pub(super) struct PanelArguments {
        h: Region as { cuda: "real", wgsl: "real" },
        tau: Region as { cuda: "real", wgsl: "real" },
        /// T if the panel is resident. Otherwise pairs of sums: by matrix, step % 2, chunk or the pivot row, and column.
        t: Region as { cuda: "real", wgsl: "real" },
        grid: Grid,
        reflectors: usize,
        step: usize,
        needs_t: bool,
    }
}

/// Declares a kernel that factors a panel.
macro_rules! panel_kernel {
    ($(#[$doc:meta])* $name:ident, $($rest:tt)*) => {
        gpu_core::kernel! {
            $(#[$doc])*
            pub(super) struct $name {
                double: bool = false,
                threads: usize = 256,
                shared_bytes: usize = 8896,
                columns: usize = 32,
                /// Whether one block holds the whole panel.
                resident: bool = true,
            }
            $($rest)*
        }
    };
}

panel_kernel! {
    PanelKernel,
    entry: "qr_panel",
    sources: [cuda("qr/panel.cu"), wgsl("qr/panel.wgsl")],
    arguments: PanelArguments,
    finish: unchecked,
}

panel_kernel! {
    /// With sums within AMD's waves.
    WavePanelKernel,
    entry: "qr_wave_panel",
    sources: [hip("qr/panel.hip")],
    arguments: PanelArguments,
}

gpu_core::choices! {
    /// The halves of a product with V that a launch does, as bits.
    pub(super) enum Stages { Project = 1, Finish = 2, Both = 3 }
}

gpu_core::arguments! {
    pub(super) struct GramArguments {
        h: Region as { cuda: "real", wgsl: "real" },
        /// Column-major.
        t: Region as { cuda: "real", wgsl: "real" },
        /// By matrix, strip, chunk, entry of a tile and thread. One chunk needs none.
        shares: Option<Region> as { cuda: "real", wgsl: "real" },
        tau: Region as { cuda: "const real", wgsl: "real" },
        grid: Grid,
        reflectors: usize,
        stages: Stages,
        /// The shares that the second stage has to add up.
        unsummed: usize,
        tau_stride: usize,
    }
}

gpu_core::kernel! {
    /// Makes the T of finished reflectors.
    pub(super) struct GramKernel {
        double: bool = false,
        threads: usize = 128,
        shared_bytes: usize = 8832,
    }
    entry: "qr_gram",
    sources: [cuda("qr/gram.cu"), wgsl("qr/gram.wgsl")],
    arguments: GramArguments,
    finish: unchecked,
}

gpu_core::arguments! {
    pub(super) struct GatherArguments {
        /// By strip, chunk and value.
        shares: Region as { cuda: "real", wgsl: "real" },
        strips: usize,
        chunks: usize,
        values: usize,
    }
}

gpu_core::kernel! {
    /// Adds up the shares of many chunks.
    pub(super) struct GatherKernel {
        double: bool = false,
        threads: usize = 256,
    }
    entry: "qr_gather",
    sources: [cuda("qr/gather.cu"), wgsl("qr/gather.wgsl")],
    arguments: GatherArguments,
    finish: unchecked,
}

gpu_core::arguments! {
    pub(super) struct UpdateArguments {
        h: Region as { cuda: "real", wgsl: "real" },
        /// Column-major.
        t: Region as { cuda: "real", wgsl: "real" },
        /// By matrix, strip, chunk, entry of a tile and thread. One chunk needs none.
        shares: Option<Region> as { cuda: "real", wgsl: "real" },
        c: Region as { cuda: "real", wgsl: "real" },
        grid: Grid,
        reflectors: usize,
        stages: Stages,
        /// The shares that the second stage has to add up.
        unsummed: usize,
        c_strides: Strides,
        first_column: usize,
        end_column: usize,
        transposed: bool,
    }
}

gpu_core::kernel! {
    /// Applies a block reflector.
    pub(super) struct UpdateKernel {
        double: bool = false,
        threads: usize = 128,
        shared_bytes: usize = 13824,
    }
    entry: "qr_update",
    sources: [cuda("qr/update.cu"), wgsl("qr/update.wgsl")],
    arguments: UpdateArguments,
    finish: unchecked,
}

gpu_core::arguments! {
    pub(super) struct MfmaArguments {
        h: Region as { cuda: "real" },
        /// Column-major.
        t: Region as { cuda: "const real" },
        /// By matrix, strip, chunk, entry and thread. One chunk needs none.
        shares: Option<Region> as { cuda: "real" },
        grid: Grid,
        reflectors: usize,
        stages: Stages,
        /// The shares that the second stage has to add up.
        unsummed: usize,
        first_column: usize,
    }
}

gpu_core::kernel! {
    /// Applies a block reflector on AMD's matrix cores.
    pub(super) struct MfmaKernel {
        double: bool = false,
        threads: usize = 256,
        shared_bytes: usize = 20480,
        /// Whether each product is three in bf16.
        split: bool = false,
    }
    entry: "qr_update_mfma",
    sources: [hip("qr/update.hip")],
    arguments: MfmaArguments,
}
