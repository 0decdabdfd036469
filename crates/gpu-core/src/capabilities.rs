//! What a device is and what it can do, as plain data.

use std::fmt;

use crate::{Error, Result};

/// Everything a planner may know about a device.
///
/// Planners choose by these fields, never by [`Identity::name`]. A backend starts from
/// [`Capabilities::default`] and fills them in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Capabilities {
    /// Which device, driver and compiler.
    pub identity: Identity,
    /// Its warps or waves.
    pub subgroups: Subgroups,
    /// Its size limits.
    pub limits: Limits,
    /// Its optional launch features.
    pub features: Features,
    /// Streaming multiprocessors or compute units; 0 if the driver does not say.
    pub multiprocessors: u32,
    /// How many clusters of each size it runs at once. See [`clusters_at_once`](Self::clusters_at_once).
    pub resident_clusters: ResidentClusters,
    /// Size of the L2 cache; 0 if the driver does not say.
    pub l2_bytes: u64,
    /// Size of a cache between L2 and memory, such as AMD's Infinity Cache; 0 if none is known.
    pub l3_bytes: u64,
    /// The types that its kernels can compute in.
    pub element_types: Vec<ElementType>,
    /// Its matrix instructions.
    pub matrix_units: Vec<MatrixUnit>,
    /// The kinds of kernel that its backend accepts.
    pub formats: Vec<ArtifactFormat>,
}

/// The shared memory that NVIDIA's driver keeps for itself in each block.
const RESERVED_SHARED_BYTES: usize = 1024;

impl Capabilities {
    /// Whether the backend takes kernels in `format`.
    pub fn accepts(&self, format: ArtifactFormat) -> bool {
        self.formats.contains(&format)
    }

    /// Whether the device has the matrix instructions `unit`.
    pub fn has(&self, unit: MatrixUnit) -> bool {
        self.matrix_units.contains(&unit)
    }

    /// How much data a device can hold in cache, and so how much must pass before a read is cold again.
    pub fn last_level_cache_bytes(&self) -> u64 {
        self.l2_bytes.max(self.l3_bytes)
    }

    /// How many blocks with so many `bytes` of shared memory each fit a multiprocessor of an NVIDIA GPU, if nothing else
    /// limits them.
    #[doc(hidden)]
    pub fn blocks_in_shared(&self, bytes: usize) -> usize {
        (self.limits.shared_bytes as usize + RESERVED_SHARED_BYTES) / (bytes + RESERVED_SHARED_BYTES)
    }

    /// The reverse: the most shared memory that each of so many `blocks` may have.
    #[doc(hidden)]
    pub fn shared_bytes_each(&self, blocks: usize) -> usize {
        ((self.limits.shared_bytes as usize + RESERVED_SHARED_BYTES) / blocks)
            .saturating_sub(RESERVED_SHARED_BYTES)
    }

    /// How many clusters of `size` blocks run at once, where a multiprocessor has room for
    /// `blocks_per_multiprocessor` of the blocks. A launch of more takes a second wave.
    ///
    /// A cluster cannot span two groups of multiprocessors (NVIDIA's GPCs), so a size that does not divide
    /// a group leaves part of it idle. Beyond two blocks to a multiprocessor the count is scaled from that of two.
    pub fn clusters_at_once(&self, size: usize, blocks_per_multiprocessor: usize) -> usize {
        if !(1..=self.limits.cluster as usize).contains(&size) {
            return 0;
        }
        let ResidentClusters { one_block_each, two_blocks_each } = self.resident_clusters;
        let known = |counts: [u32; ResidentClusters::LARGEST]| {
            counts.get(size - 1).map(|&count| count as usize).filter(|&count| count > 0)
        };
        let most = self.multiprocessors as usize * blocks_per_multiprocessor / size;
        let counted = match blocks_per_multiprocessor {
            1 => known(one_block_each),
            _ => known(two_blocks_each).map(|count| count * blocks_per_multiprocessor / 2),
        };
        counted.filter(|_| size > 1).map_or(most, |count| count.min(most))
    }

    /// The text that stands for the device in the keys of tuning caches and proofs.
    ///
    /// Users' files hold its hash, so it must never change for a given device. It leaves out the fields that
    /// follow from those it has.
    #[doc(hidden)]
    pub fn key_text(&self) -> String {
        let Self {
            identity,
            subgroups,
            limits,
            features,
            multiprocessors,
            l2_bytes,
            element_types,
            matrix_units,
            formats,
            resident_clusters: _,
            l3_bytes: _,
        } = self;
        let matrix_units: Vec<_> = matrix_units.iter().filter(|unit| !unit.is_implied()).collect();
        format!(
            "Capabilities {{ identity: {identity:?}, subgroups: {subgroups:?}, limits: {limits:?}, \
             features: {features:?}, multiprocessors: {multiprocessors}, l2_bytes: {l2_bytes}, \
             element_types: {element_types:?}, matrix_units: {matrix_units:?}, formats: {formats:?} }}"
        )
    }

    /// Whether it may silently end an invocation's loops, as lavapipe does after 65,535 iterations in all.
    pub fn cuts_loops_short(&self) -> bool {
        self.identity.software && self.accepts(ArtifactFormat::Wgsl)
    }

    /// Fails if it [cuts loops short](Self::cuts_loops_short) and `size` is beyond `most`.
    pub fn expect_short_loops(&self, size: usize, most: usize) -> Result<()> {
        if self.cuts_loops_short() && size > most {
            return Err(Error::Unsupported(
                "this problem is too large for a software driver; use the host".into(),
            ));
        }
        Ok(())
    }

    /// The same device, were it without `units`.
    #[must_use]
    pub fn without(&self, units: &[MatrixUnit]) -> Self {
        let mut caps = self.clone();
        caps.matrix_units.retain(|unit| !units.contains(unit));
        caps
    }
}

/// Names a device and the software that drives it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Identity {
    /// The backend that opened it.
    pub backend: BackendKind,
    /// The native API underneath.
    pub family: Family,
    /// PCI vendor id.
    pub vendor_id: Option<u32>,
    /// PCI device id.
    pub device_id: Option<u32>,
    /// The product name.
    pub name: String,
    /// The driver and its version.
    pub driver: String,
    /// The kernel compiler and its version.
    pub compiler: String,
    /// The compilation target, such as `sm_90a` or `gfx950`.
    pub architecture: String,
    /// Whether a CPU stands in for the GPU. Its times say nothing about a real one.
    pub software: bool,
}

/// The crate that implements [`Backend`](crate::Backend).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BackendKind {
    /// NVIDIA's CUDA.
    Cuda,
    /// AMD's HIP.
    Hip,
    /// wgpu.
    Wgpu,
    /// A backend from outside this workspace.
    #[default]
    External,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Wgpu => "wgpu",
            Self::External => "external",
        })
    }
}

/// The native API that reaches a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Family {
    /// NVIDIA's driver API.
    Cuda,
    /// AMD's ROCm.
    Rocm,
    /// Vulkan.
    Vulkan,
    /// Apple's Metal.
    Metal,
    /// Direct3D 12.
    Dx12,
    /// A browser's WebGPU.
    WebGpu,
    /// Anything else.
    #[default]
    Other,
}

/// The groups of threads that run in step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Subgroups {
    /// The smallest size that a kernel may meet.
    pub min_size: u32,
    /// The largest.
    pub max_size: u32,
    /// Whether kernels may shuffle, vote, ballot, reduce and scan within one.
    pub operations: bool,
}

/// The most that one launch or buffer may ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Limits {
    /// Threads in a block.
    pub threads: u32,
    /// Blocks along each axis of a grid.
    pub grid: [u32; 3],
    /// Shared memory of a block.
    pub shared_bytes: u32,
    /// Blocks in a cluster; 1 on a device without clusters.
    pub cluster: u32,
    /// Size of a buffer.
    pub buffer_bytes: u64,
    /// Size of one [`Region`](crate::Region) that a kernel is given, wherever it starts.
    pub region_bytes: u64,
    /// Size of a region that is [spread](crate::Plan::spread) over several bindings, or 0 where none can be.
    pub spread_bytes: u64,
    /// The bindings that such a region takes.
    pub windows: u32,
}

/// How many clusters a device runs at once, as its driver counts them. Entry `size - 1` is for clusters of
/// `size` blocks, and is 0 where the count is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ResidentClusters {
    /// Where each block takes a whole multiprocessor.
    pub one_block_each: [u32; Self::LARGEST],
    /// Where two blocks share a multiprocessor.
    pub two_blocks_each: [u32; Self::LARGEST],
}

impl ResidentClusters {
    /// The largest cluster that CUDA calls portable.
    pub const LARGEST: usize = 8;
}

/// Optional ways to launch. [`Launch`](crate::Launch) describes each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Features {
    /// Shared memory sized at launch.
    pub dynamic_shared: bool,
    /// Grids whose blocks are all resident at once.
    pub cooperative_launch: bool,
    /// Launches that start before their predecessor ends.
    pub dependent_launch: bool,
    /// Tensor-map arguments, and TMA, which reads them.
    pub tensor_maps: bool,
}

/// A scalar type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ElementType {
    /// Unsigned byte.
    U8,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// Signed 32-bit integer.
    I32,
    /// Signed 64-bit integer.
    I64,
    /// A real and then an imaginary part in f32: NumPy's and PyTorch's complex64.
    ComplexF32,
    /// The same in f64: their complex128.
    ComplexF64,
}

impl ElementType {
    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 | Self::I32 => 4,
            Self::F64 | Self::I64 | Self::ComplexF32 => 8,
            Self::ComplexF64 => 16,
        }
    }

    /// The type of a complex element's two parts. Any other type is its own.
    #[must_use]
    pub const fn real(self) -> Self {
        match self {
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            real => real,
        }
    }

    /// Whether an element has an imaginary part.
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::ComplexF32 | Self::ComplexF64)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::U8 => "u8",
            Self::F16 => "f16",
            Self::Bf16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::ComplexF32 => "complex64",
            Self::ComplexF64 => "complex128",
        })
    }
}

/// A family of matrix instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixUnit {
    /// NVIDIA's `mma.sync` on f16 and bf16, with `ldmatrix` and `cp.async`: sm_80 and later.
    MmaSync,
    /// Hopper's `wgmma`: sm_90a only.
    Wgmma,
    /// The B200's `tcgen05`.
    Tcgen05,
    /// Block-scaled `mma.sync`: sm_120a.
    BlockScaledMma,
    /// AMD's MFMA.
    Mfma,
    /// The MI355X's scaled MFMA.
    ScaledMfma,
    /// WGSL's cooperative matrices: 16 x 16 in f16 with sums in f32, on subgroups of 32 that have a barrier.
    Cooperative,
    /// tcgen05 on bf16, with an operand in tensor memory. This and the following are kinds of the units above, and are
    /// apart so that each is proven, or fails, alone.
    Tcgen05Bf16,
    /// tcgen05 on NVFP4.
    Tcgen05Nvfp4,
    /// Block-scaled `mma.sync` on NVFP4.
    BlockScaledMmaNvfp4,
    /// The scaled MFMA with an operand in FP8.
    ScaledMfmaFp8,
}

impl MatrixUnit {
    /// Whether it is a kind of another, and so tells no two devices apart.
    fn is_implied(self) -> bool {
        matches!(
            self,
            Self::Tcgen05Bf16 | Self::Tcgen05Nvfp4 | Self::BlockScaledMmaNvfp4 | Self::ScaledMfmaFp8
        )
    }
}

impl fmt::Display for MatrixUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::MmaSync => "mma",
            Self::Wgmma => "wgmma",
            Self::Tcgen05 => "tcgen05",
            Self::BlockScaledMma => "scaled-mma",
            Self::Mfma => "mfma",
            Self::ScaledMfma => "scaled-mfma",
            Self::Cooperative => "cooperative",
            Self::Tcgen05Bf16 => "tcgen05-bf16",
            Self::Tcgen05Nvfp4 => "tcgen05-nvfp4",
            Self::BlockScaledMmaNvfp4 => "scaled-mma-nvfp4",
            Self::ScaledMfmaFp8 => "scaled-mfma-fp8",
        })
    }
}

/// The form in which a kernel is handed to a backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ArtifactFormat {
    /// CUDA C++ that includes no headers.
    CudaSource,
    /// NVIDIA's virtual assembly.
    Ptx,
    /// NVIDIA machine code.
    Cubin,
    /// HIP C++ that includes no headers.
    HipSource,
    /// An AMD code object.
    Hsaco,
    /// The WebGPU shading language.
    Wgsl,
}

#[cfg(test)]
mod tests {
    use crate::profiles;

    /// The text is the one that version 0.1.0 hashed for this device.
    #[test]
    fn the_key_text_never_changes() {
        let released = "Capabilities { identity: Identity { backend: Cuda, family: Cuda, vendor_id: Some(4318), \
            device_id: None, name: \"NVIDIA H100\", driver: \"\", compiler: \"\", architecture: \"sm_90a\", \
            software: false }, subgroups: Subgroups { min_size: 32, max_size: 32, operations: true }, \
            limits: Limits { threads: 1024, grid: [2147483647, 65535, 65535], shared_bytes: 232448, cluster: 8, \
            buffer_bytes: 9223372036854775807, region_bytes: 9223372036854775807, spread_bytes: 0, windows: 0 }, \
            features: Features { dynamic_shared: true, cooperative_launch: true, dependent_launch: true, \
            tensor_maps: true }, multiprocessors: 132, l2_bytes: 52428800, \
            element_types: [U8, F16, Bf16, F32, F64], matrix_units: [MmaSync, Wgmma], \
            formats: [CudaSource, Ptx, Cubin] }";
        assert_eq!(profiles::h100().key_text(), released);
        for (caps, units) in [
            (profiles::b200(), "[MmaSync, Tcgen05]"),
            (profiles::rtx5090(), "[MmaSync, BlockScaledMma]"),
            (profiles::mi355x(), "[Mfma, ScaledMfma]"),
        ] {
            assert!(caps.key_text().contains(&format!("matrix_units: {units},")), "{}", caps.key_text());
        }
    }

    #[test]
    fn each_block_loses_a_kibibyte_of_a_multiprocessors_shared_memory() {
        let h100 = profiles::h100();
        assert_eq!([1, 2, 3].map(|blocks| h100.shared_bytes_each(blocks) >> 10), [227, 113, 75]);
        assert_eq!(
            [113 << 10, (113 << 10) + 1, 228 << 10].map(|bytes| h100.blocks_in_shared(bytes)),
            [2, 1, 0]
        );
    }

    #[test]
    fn clusters_that_do_not_divide_a_group_leave_multiprocessors_idle() {
        let h100 = profiles::h100();
        assert_eq!([1, 2, 9].map(|size| h100.clusters_at_once(size, 1)), [132, 66, 0]);
        assert!(h100.clusters_at_once(6, 1) < 132 / 6 && h100.clusters_at_once(6, 2) < 264 / 6);
        assert_eq!([1, 2].map(|size| profiles::a100().clusters_at_once(size, 3)), [324, 0]);
    }

    #[test]
    fn without_the_drivers_count_every_multiprocessor_is_taken_to_serve() {
        let mut caps = profiles::nvidia(9, 0);
        caps.multiprocessors = 100;
        assert_eq!(caps.clusters_at_once(6, 2), 33);
    }

    #[test]
    fn the_last_level_of_an_instinct_is_its_infinity_cache() {
        let sizes = [profiles::mi355x(), profiles::h100()].map(|caps| caps.last_level_cache_bytes() >> 20);
        assert_eq!(sizes, [256, 50]);
    }
}
