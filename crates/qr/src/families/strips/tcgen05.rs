//! The B200's kernel for the launches that only update. It mirrors kernels-cuda/src/qr/update_tcgen05.cu.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, MatrixUnit, Plan};

use super::cluster::TILE_BYTES;
use super::kernels::{StripArguments, Tcgen05Kernel};
use crate::Shape;
use crate::families::planner::WIDTH;

const STRIPS: usize = 4;
const THREADS: usize = STRIPS * WIDTH + 64;
const STAGES: usize = 4;
/// 32 values for each column, whether as f32 or as two f16.
const PARTS_BYTES: usize = 32 * STRIPS * WIDTH * 4;

/// The blocks of a cluster, which share the rows.
fn cluster(shape: Shape) -> usize {
    if shape.rows > 256 { 4 } else { 1 }
}

fn shared_bytes(cluster: usize) -> usize {
    let shares = if cluster > 1 { 2 * cluster * PARTS_BYTES } else { 0 };
    STAGES * (PARTS_BYTES + 2 * TILE_BYTES + 16) + PARTS_BYTES + shares + 32
}

/// Whether a device with `caps` has the kernel, and `shape` has any use for it.
pub(super) fn fits(shape: Shape, caps: &Capabilities) -> bool {
    caps.has(MatrixUnit::Tcgen05)
        && shape.columns > 2 * WIDTH
        && cluster(shape) <= caps.limits.cluster as usize
        && shared_bytes(cluster(shape)) <= caps.limits.shared_bytes as usize
}

/// Launches it on matrices of this `shape`.
pub(super) fn launch(plan: &mut Plan, caps: &Capabilities, shape: Shape, arguments: StripArguments) {
    let (cluster, groups) = (cluster(shape), arguments.strips.div_ceil(STRIPS));
    let kernel = Tcgen05Kernel {
        cluster,
        stages: STAGES,
        columns: STAGES * WIDTH,
        shared_bytes: shared_bytes(cluster),
    };
    let launch = plan.call(kernel.on(caps), arguments, [shape.batch * groups * cluster, 1, 1], THREADS);
    launch.shared(kernel.shared_bytes).cluster = cluster as u32;
}
