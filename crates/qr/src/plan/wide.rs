//! The B200's kernel for the launches that only update. It mirrors kernels-cuda/src/qr/wide.cu.

use gpu_core::{ArtifactFormat, Capabilities, Kernel, Launch, MatrixUnit, Plan};
use kernwright_kernels_cuda::QR_WIDE;

use super::WIDTH;
use super::team::TILE_BYTES;
use crate::Shape;

const STRIPS: usize = 4;
const THREADS: usize = STRIPS * WIDTH + 64;
const STAGES: usize = 4;
/// 32 values for each column, whether as f32 or as two f16.
const PARTS_BYTES: usize = 32 * STRIPS * WIDTH * 4;

/// The blocks of a cluster, which share the rows.
fn team(shape: Shape) -> usize {
    if shape.rows > 256 { 4 } else { 1 }
}

fn shared_bytes(team: usize) -> usize {
    let shares = if team > 1 { 2 * team * PARTS_BYTES } else { 0 };
    STAGES * (PARTS_BYTES + 2 * TILE_BYTES + 16) + PARTS_BYTES + shares + 32
}

/// Whether a device with `caps` has the kernel, and `shape` has any use for it.
pub(super) fn fits(shape: Shape, caps: &Capabilities) -> bool {
    caps.has(MatrixUnit::Tcgen05)
        && shape.columns > 2 * WIDTH
        && team(shape) <= caps.limits.cluster as usize
        && shared_bytes(team(shape)) <= caps.limits.shared_bytes as usize
}

/// Launches it on `strips` strips of each matrix.
pub(super) fn launch(plan: &mut Plan, shape: Shape, strips: usize) -> &mut Launch {
    let team = team(shape);
    let kernel = Kernel::from_text(ArtifactFormat::CudaSource, "qr_wide", QR_WIDE)
        .with("CLUSTER", team as i32)
        .with("STAGES", STAGES as i32)
        .with("COLUMNS", (STAGES * WIDTH) as i32)
        .with("SHARED_BYTES", shared_bytes(team) as i32);
    let launch = plan.launch(kernel, [shape.batch * strips.div_ceil(STRIPS) * team, 1, 1], THREADS);
    launch.cluster = team as u32;
    launch.shared(shared_bytes(team))
}
