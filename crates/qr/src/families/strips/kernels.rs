//! The kernels that hold a strip in registers, and the one that clears their teams' mailboxes.

use gpu_core::Region;
use gpu_core::declare::{Declaration, Specialise};
use kernwright_kernels_cuda::source;

use crate::Strides;

pub(super) const ALL: &[&Declaration] = &[
    StripKernel::DECLARATION,
    PublishKernel::DECLARATION,
    ReflectKernel::DECLARATION,
    ClearMailKernel::DECLARATION,
];

/// Declares a kernel on kernels-cuda/src/qr/strip_state.cuh, with a constructor that takes its cluster.
macro_rules! strip_kernel {
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $flag_doc:literal])* $flag:ident),* }, $entry:literal, $file:literal, $arguments:ty) => {
        gpu_core::kernel! {
            $(#[$doc])*
            pub(super) struct $name {
                warps: usize = 8,
                /// The tiles of 16 rows in a warp.
                tiles: usize = 4,
                clustered: bool = false,
                teamed: bool = false,
                resident_blocks: usize = 2,
                shared_bytes: usize = 104_960,
                /// Whether H's columns are contiguous, but do not start at multiples of 16 bytes.
                unaligned: bool = false,
                $($(#[doc = $flag_doc])* $flag: bool = false,)*
            }
            entry: $entry,
            sources: [source($file)],
            arguments: $arguments,
        }

        impl $name {
            /// With every flag off.
            pub(super) fn of(cluster: super::cluster::Cluster) -> Self {
                Self {
                    warps: cluster.block.warps,
                    tiles: cluster.block.tiles,
                    clustered: cluster.size > 1 && !cluster.is_team,
                    teamed: cluster.is_team,
                    resident_blocks: cluster.resident_blocks(),
                    shared_bytes: cluster.shared_bytes(),
                    unaligned: false,
                    $($flag: false,)*
                }
            }
        }
    };
}

gpu_core::arguments! {
    /// What a launch of teams needs. Others ignore it.
    #[derive(Clone, Copy, Default)]
    pub(super) struct Teams {
        /// The strips that earlier launches of the same work have taken.
        first_job: usize,
        mailbox_bytes: usize,
    }
}

gpu_core::arguments! {
    pub(super) struct ClearMailArguments {
        mail: Region as { cuda: "uint4" },
        letters: usize,
    }
}

gpu_core::kernel! {
    pub(super) struct ClearMailKernel {}
    entry: "qr_clear_mail",
    sources: [source("qr/clear_mail.cu")],
    arguments: ClearMailArguments,
}

gpu_core::arguments! {
    #[derive(Clone, Copy)]
    pub(super) struct StripArguments {
        a: Region as { cuda: "const float" },
        h: Region as { cuda: "float" },
        tau: Region as { cuda: "float" },
        /// A lone strip needs none, unless it has a tail or `keeps_rows`.
        scratch: Option<Region> as { cuda: "char" },
        mail: Option<Region> as { cuda: "char" },
        teams: Teams,
        /// The rows that are held in registers, and those below them.
        m: usize,
        tail_rows: usize,
        n: usize,
        a_strides: Strides,
        h_strides: Strides,
        scratch_stride: usize,
        reflectors_offset: usize,
        tails_offset: usize,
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
        /// Whether only the last of those blocks need wait for the launch before.
        starts_early: bool,
        /// Whether the launch that factors the next strip is such a one.
        next_starts_early: bool,
        /// Columns are scaled to magnitudes below 2 to this power.
        top_exponent: usize,
    }
}

strip_kernel! {
    /// Updates and factors a strip.
    StripKernel {
        /// Whether the strip has more rows than its team holds.
        tailed
    }, "qr_strip", "qr/strip.cu", StripArguments
}

gpu_core::arguments! {
    pub(super) struct PublishArguments {
        h: Region as { cuda: "float" },
        tau: Region as { cuda: "const float" },
        published: Region as { cuda: "char" },
        /// For each matrix and block, whether it is graded.
        flags: Region as { cuda: "int" },
        mail: Option<Region> as { cuda: "char" },
        teams: Teams,
        m: usize,
        reflectors: usize,
        h_strides: Strides,
        tau_stride: usize,
        published_stride: usize,
        reversed: bool,
    }
}

strip_kernel! {
    /// Lays out the reflectors of a finished factorisation for [`ReflectKernel`].
    PublishKernel {}, "qr_publish", "qr/publish.cu", PublishArguments
}

gpu_core::arguments! {
    pub(super) struct ReflectArguments {
        c: Region as { cuda: "float" },
        h: Region as { cuda: "const float" },
        tau: Region as { cuda: "const float" },
        published: Region as { cuda: "const char" },
        flags: Region as { cuda: "const int" },
        mail: Option<Region> as { cuda: "char" },
        teams: Teams,
        m: usize,
        n: usize,
        reflectors: usize,
        c_strides: Strides,
        h_strides: Strides,
        tau_stride: usize,
        published_stride: usize,
        top_exponent: usize,
        /// Whether C starts as the identity, whatever it holds.
        identity: bool,
        /// Whether graded strips are looked for, and updated in f32.
        keeps_rows: bool,
    }
}

strip_kernel! {
    /// Applies Q or its transpose.
    ReflectKernel {
        /// Whether block reflectors are applied from the last to the first.
        descends
    },
    "qr_reflect", "qr/reflect.cu", ReflectArguments
}
