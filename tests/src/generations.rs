//! The NVIDIA devices that have no profile in `gpu_core`.

use gpu_core::{Capabilities, profiles};

/// A card of each compute capability from 8.0 on that no profile has.
pub fn other_generations() -> [Capabilities; 6] {
    [
        card("GeForce RTX 3050", (8, 6), 20, 2, 99),
        card("Jetson AGX Orin", (8, 7), 16, 4, 163),
        card("L4", (8, 9), 58, 48, 99),
        card("B300", (10, 3), 148, 126, 227),
        card("Jetson AGX Thor", (11, 0), 20, 32, 227),
        card("GB10", (12, 1), 48, 24, 99),
    ]
}

/// Every profile, the other generations, and small MIG slices whose clusters stop short of 8.
pub fn every_device() -> Vec<Capabilities> {
    let slices = [((9, 0), 1), ((9, 0), 6), ((10, 0), 2)].map(|(capability, largest_cluster)| {
        let mut caps = card("MIG slice", capability, 16, 6, 227);
        caps.limits.cluster = largest_cluster;
        caps
    });
    profiles::all().into_iter().chain(other_generations()).chain(slices).collect()
}

fn card(
    name: &str,
    (major, minor): (u32, u32),
    multiprocessors: u32,
    l2_mib: u64,
    shared_kib: u32,
) -> Capabilities {
    let mut caps = profiles::nvidia(major, minor);
    caps.identity.name = name.into();
    (caps.multiprocessors, caps.l2_bytes, caps.limits.shared_bytes) =
        (multiprocessors, l2_mib << 20, shared_kib << 10);
    caps
}
