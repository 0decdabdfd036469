//! Asks the driver how large a device's clusters may be, and how many fit at once.
//!
//! Both depend on how the chip's multiprocessors are grouped, which differs between chips of one model and
//! between MIG slices, and which no attribute gives away.

use std::ptr::null_mut;

use gpu_core::{ArtifactFormat, Capabilities, Kernel, ResidentClusters, Result};

use crate::driver::During;
use crate::late::{self, LaunchAttribute, LaunchConfig, Status};
use crate::loader::Loader;
use crate::module::Function;

/// The driver answers only about a kernel. This one is never launched.
const PROBE: &[&str] = &["extern \"C\" __global__ void probe_clusters() {}"];
/// Few enough that shared memory alone decides how many blocks a multiprocessor holds.
const THREADS: u32 = 128;

/// Fills in the clusters of `caps`. The device's context must be current.
pub(crate) fn describe(loader: &Loader, caps: &mut Capabilities) -> Result<()> {
    let probe = loader.load(&Kernel::from_text(ArtifactFormat::CudaSource, "probe_clusters", PROBE))?;
    let [whole, half] = [1, 2].map(|blocks| caps.shared_bytes_each(blocks) as u32);
    let counts = &mut caps.resident_clusters;
    (counts.one_block_each[0], counts.two_blocks_each[0]) = (caps.multiprocessors, 2 * caps.multiprocessors);
    caps.limits.cluster = 1;
    for size in 2..=ResidentClusters::LARGEST {
        // A size counts as possible only if it is so for the largest blocks.
        let count = at_once(&probe, size as u32, whole)?;
        if count == 0 {
            break;
        }
        caps.limits.cluster = size as u32;
        counts.one_block_each[size - 1] = count;
        counts.two_blocks_each[size - 1] = at_once(&probe, size as u32, half)?;
    }
    Ok(())
}

/// The clusters of `size` blocks, each with `shared_bytes`, that fit the device together.
fn at_once(probe: &Function, size: u32, shared_bytes: u32) -> Result<u32> {
    let cluster = LaunchAttribute::cluster(size);
    let config = LaunchConfig {
        grid: [size, 1, 1],
        block: [THREADS, 1, 1],
        shared_bytes,
        stream: null_mut(),
        attributes: &cluster,
        attribute_count: 1,
    };
    let mut count = 0;
    // SAFETY: the function is loaded, and the pointers are to live values.
    match unsafe { late::cuOccupancyMaxActiveClusters(&mut count, probe.0.function, &config) } {
        Status::INVALID_CLUSTER_SIZE => Ok(0),
        status => status.during("counting the clusters that fit").map(|()| count as u32),
    }
}
