//! The capabilities of well-known devices, so that planning can be tested with no GPU.

use crate::{
    ArtifactFormat, BackendKind, Capabilities, ElementType, Family, Features, Identity, Limits, MatrixUnit,
    ResidentClusters, Subgroups,
};

/// Every profile in this module.
pub fn all() -> Vec<Capabilities> {
    vec![a100(), h100(), b200(), rtx5090(), mi300x(), mi355x(), webgpu_minimum()]
}

/// NVIDIA A100 (sm_80).
pub fn a100() -> Capabilities {
    sized(nvidia(8, 0), "NVIDIA A100", 108, 40, 163)
}

/// NVIDIA H100 SXM (sm_90a).
pub fn h100() -> Capabilities {
    // As the driver of one counted them.
    let resident_clusters = ResidentClusters {
        one_block_each: [132, 66, 39, 30, 22, 17, 15, 15],
        two_blocks_each: [264, 132, 79, 62, 47, 39, 32, 30],
    };
    Capabilities { resident_clusters, ..sized(nvidia(9, 0), "NVIDIA H100", 132, 50, 227) }
}

/// NVIDIA B200 (sm_100a).
pub fn b200() -> Capabilities {
    grouped(sized(nvidia(10, 0), "NVIDIA B200", 148, 126, 227), &[20, 20, 18, 18, 18, 18, 18, 18])
}

/// NVIDIA GeForce RTX 5090 (sm_120a).
pub fn rtx5090() -> Capabilities {
    let groups = [16, 16, 16, 16, 16, 16, 16, 16, 14, 14, 14];
    grouped(sized(nvidia(12, 0), "NVIDIA GeForce RTX 5090", 170, 96, 99), &groups)
}

/// AMD Instinct MI300X (gfx942).
pub fn mi300x() -> Capabilities {
    sized(amd("gfx942"), "AMD Instinct MI300X", 304, 4, 64)
}

/// AMD Instinct MI355X (gfx950).
pub fn mi355x() -> Capabilities {
    sized(amd("gfx950"), "AMD Instinct MI355X", 256, 4, 160)
}

/// A device with WebGPU's default limits and no optional feature.
pub fn webgpu_minimum() -> Capabilities {
    Capabilities {
        identity: Identity {
            backend: BackendKind::Wgpu,
            family: Family::WebGpu,
            name: "WebGPU minimum".into(),
            architecture: "wgsl".into(),
            ..Identity::default()
        },
        subgroups: Subgroups { min_size: 4, max_size: 128, operations: false },
        limits: Limits {
            threads: 256,
            grid: [65_535; 3],
            shared_bytes: 16 << 10,
            cluster: 1,
            buffer_bytes: 256 << 20,
            region_bytes: (128 << 20) - 256,
            spread_bytes: 256 << 20,
            windows: 2,
        },
        element_types: vec![ElementType::F32],
        formats: vec![ArtifactFormat::Wgsl],
        ..Capabilities::default()
    }
}

/// What follows from an NVIDIA compute capability of 8.0 or later alone. The name, the sizes and
/// the shared-memory limit differ from card to card and are left for the caller.
pub fn nvidia(major: u32, minor: u32) -> Capabilities {
    let own_units: &[_] = match major {
        9 => &[MatrixUnit::Wgmma],
        10 | 11 => &[MatrixUnit::Tcgen05, MatrixUnit::Tcgen05Nvfp4, MatrixUnit::Tcgen05Bf16],
        12 => &[MatrixUnit::BlockScaledMma, MatrixUnit::BlockScaledMmaNvfp4],
        _ => &[],
    };
    let hopper_or_later = major >= 9;
    let mut caps = compute_card(32, ArtifactFormat::CudaSource);
    caps.identity.backend = BackendKind::Cuda;
    caps.identity.family = Family::Cuda;
    caps.identity.vendor_id = Some(0x10de);
    caps.identity.architecture = format!("sm_{major}{minor}{}", if own_units.is_empty() { "" } else { "a" });
    caps.limits.cluster = if hopper_or_later { 8 } else { 1 };
    caps.features.dependent_launch = hopper_or_later;
    caps.features.tensor_maps = hopper_or_later;
    caps.matrix_units = [&[MatrixUnit::MmaSync], own_units].concat();
    caps.formats.extend([ArtifactFormat::Ptx, ArtifactFormat::Cubin]);
    caps
}

/// What follows from an AMD architecture, such as `gfx950`, alone. The rest is left as by [`nvidia`].
pub fn amd(architecture: &str) -> Capabilities {
    let mut caps =
        compute_card(if architecture.starts_with("gfx9") { 64 } else { 32 }, ArtifactFormat::HipSource);
    caps.identity.backend = BackendKind::Hip;
    caps.identity.family = Family::Rocm;
    caps.identity.vendor_id = Some(0x1002);
    caps.identity.architecture = architecture.into();
    // HIP counts a grid's threads in 32 bits.
    caps.limits.grid[0] = u32::MAX / caps.limits.threads;
    caps.features.cooperative_launch = false;
    // Earlier MFMA flushes subnormals.
    caps.matrix_units = match architecture {
        "gfx942" => vec![MatrixUnit::Mfma],
        "gfx950" => vec![MatrixUnit::Mfma, MatrixUnit::ScaledMfma, MatrixUnit::ScaledMfmaFp8],
        _ => Vec::new(),
    };
    // HIP does not report the Infinity Cache. For Radeons this is the largest in each generation.
    let l3_mib = [("gfx94", 256), ("gfx95", 256), ("gfx103", 128), ("gfx110", 96), ("gfx120", 64)];
    caps.l3_bytes =
        l3_mib.iter().find(|(start, _)| architecture.starts_with(start)).map_or(0, |(_, mib)| mib << 20);
    caps.formats.extend([ArtifactFormat::Hsaco, ArtifactFormat::CudaSource]);
    caps
}

fn compute_card(subgroup: u32, source: ArtifactFormat) -> Capabilities {
    Capabilities {
        subgroups: Subgroups { min_size: subgroup, max_size: subgroup, operations: true },
        limits: Limits {
            threads: 1024,
            grid: [i32::MAX as u32, 65_535, 65_535],
            shared_bytes: 48 << 10,
            cluster: 1,
            buffer_bytes: i64::MAX as u64,
            region_bytes: i64::MAX as u64,
            ..Limits::default()
        },
        features: Features { dynamic_shared: true, cooperative_launch: true, ..Features::default() },
        element_types: vec![
            ElementType::U8,
            ElementType::F16,
            ElementType::Bf16,
            ElementType::F32,
            ElementType::F64,
        ],
        formats: vec![source],
        ..Capabilities::default()
    }
}

fn sized(
    mut caps: Capabilities,
    name: &str,
    multiprocessors: u32,
    l2_mib: u64,
    shared_kib: u32,
) -> Capabilities {
    caps.identity.name = name.into();
    caps.multiprocessors = multiprocessors;
    caps.l2_bytes = l2_mib << 20;
    caps.limits.shared_bytes = shared_kib << 10;
    caps
}

/// Counts the clusters that fit GPCs of so many multiprocessors. Those differ from chip to chip, so a
/// profile's are only plausible.
fn grouped(mut caps: Capabilities, gpc_sizes: &[u32]) -> Capabilities {
    let counts = |blocks_each: u32| {
        std::array::from_fn(|index| gpc_sizes.iter().map(|gpc| gpc * blocks_each / (index as u32 + 1)).sum())
    };
    caps.resident_clusters = ResidentClusters { one_block_each: counts(1), two_blocks_each: counts(2) };
    caps
}
