//! The rates behind the estimates for `mma.sync` and `wgmma`, for each architecture.
//!
//! `rates.tsv` holds them. `cargo xtask refit` writes the lines of each architecture that has measurements in
//! `tests/measurements`. Any other has its published memory rate, and Hopper's for the rest.

use std::sync::LazyLock;

use gpu_core::Capabilities;

/// Whose rates serve where an architecture has none of its own.
const FALLBACK: &str = "sm_90a";

macro_rules! rates {
    ($($(#[$doc:meta])+ $name:ident,)+) => {
        /// Times are in microseconds. A *step* is 128 of K, and a *round* one step of each warp along K.
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        pub struct Rates {
            $($(#[$doc])+ pub(super) $name: f64,)+
        }

        impl Rates {
            /// Each rate after its name.
            pub fn named(&mut self) -> Vec<(&'static str, &mut f64)> {
                vec![$((stringify!($name), &mut self.$name)),+]
            }
        }
    };
}

rates! {
    /// Weights from device memory.
    memory_bytes_per_us,

    /// Issuing the widening of a step of one tile of weights.
    mma_widen_issue,
    /// Issuing the products of a step of one MMA tile.
    mma_product_issue,
    /// Issuing the copy of a step of 8 rows of staged A, over all warps along N.
    mma_copy_issue,
    /// Issuing the fused kernel's load of a step of 8 rows of A.
    mma_load_a_issue,
    /// Issuing their quantisation.
    mma_quantize_issue,
    /// Issuing the start and the end of a warp.
    mma_warp_issue,
    /// Partial sums through shared memory.
    mma_reduction_bytes_per_us,
    /// How many times longer a warp alone takes over a step than its instructions take to issue.
    mma_step_stretch,
    /// The wait for a round's weights.
    mma_round_latency,
    /// The wait for the fused kernel's load of A.
    mma_load_a_latency,
    /// How many times slower a kernel is that has room for blocks that never come.
    mma_crowding,
    /// The start and the end of a cluster.
    mma_cluster_latency,
    /// Adding one more split of K to the sums.
    mma_split_latency,
    /// The fused kernel's launch.
    fused_launch,
    /// The streamed kernel's, with the one that stages A.
    streamed_launches,

    /// A warpgroup's widening of a step of one tile for each warp.
    wgmma_widen,
    /// Its products for a step of one MMA tile for each warp.
    wgmma_product,
    /// Its stores of one MMA tile for each warp.
    wgmma_store,
    /// The wait for them.
    wgmma_store_latency,
    /// Partial sums through shared memory.
    wgmma_reduction_bytes_per_us,
    /// What a cluster adds for a warpgroup's partial sums of one MMA tile for each warp.
    wgmma_remote_sums,
    /// The share by which rounds are slower when all multiprocessors are at work, since they share L2 and the card's power.
    wgmma_full_device,
    /// That by which they are slower for each further block that shares a multiprocessor.
    wgmma_further_block,
    /// And for each row of a tall tile beyond those that one `wgmma` takes.
    wgmma_further_row,
    /// The share of a step that is a warpgroup's own wait.
    wgmma_step_exposed,
    /// The wait for a round's stages.
    wgmma_round_latency,
    /// The p of the p-norm in which a multiprocessor's time and memory's are added. The higher it is, the more they overlap.
    wgmma_memory_overlap,
    /// The start and the end of a block.
    wgmma_block_latency,
    /// Those of a cluster, on top.
    wgmma_cluster_latency,
    /// As `mma_crowding`.
    wgmma_crowding,
    /// What it adds to a cluster's start if blocks that share multiprocessors only just fit the device. They then wait for
    /// those of earlier launches to leave.
    wgmma_tight_fit,
    /// The launch that stages A.
    staging_launch,
    /// Elements of A through the staging kernel.
    staged_values_per_us,
    /// As `wgmma_widen`, in the order that A has in memory.
    direct_widen,
    /// As `wgmma_step_exposed`, in that order.
    direct_step_exposed,
    /// As `wgmma_round_latency`, where TMA gathers the rows of A.
    direct_round_latency,
    /// What 8 rows of A add to a cluster's time if they compete for the same parts of L2.
    direct_aliased_rows,
    /// Sums that a kernel that streams passes through global memory, for one block.
    passed_bytes_per_us,
    /// The wait for them, and the lowering of their flags.
    passing_latency,

    /// As `wgmma_widen`, to E4M3.
    fp8_widen,
    /// As `wgmma_product`, with the addition to the totals.
    fp8_product,
    /// As `wgmma_round_latency`.
    fp8_round_latency,
    /// What the wait for its products adds to that, for each MMA tile.
    fp8_add_latency,
    /// As `staging_launch`, with the search for each row's largest value.
    fp8_staging_launch,
    /// As `staged_values_per_us`.
    fp8_staged_values_per_us,
    /// What a launch that rounds A to E4M3 and keeps it in bf16 costs beyond one that stages it.
    fp8_rounding_launch,
}

impl Rates {
    /// Those of a device with `caps`.
    pub fn of(caps: &Capabilities) -> Self {
        static KNOWN: LazyLock<Vec<(&str, Rates)>> = LazyLock::new(|| {
            let mut known = vec![(FALLBACK, Rates::default())];
            for [architecture, name, value] in lines() {
                if known.iter().all(|(other, _)| *other != architecture) {
                    known.push((architecture, known[0].1));
                }
                let own = known.iter_mut().filter(|(other, _)| *other == architecture);
                for (_, rate) in own.flat_map(|(_, rates)| rates.named()).filter(|rate| rate.0 == name) {
                    *rate = value.parse().expect("a rate is a number");
                }
            }
            known
        });
        KNOWN
            .iter()
            .find(|(architecture, _)| *architecture == caps.identity.architecture)
            .unwrap_or(&KNOWN[0])
            .1
    }

    /// A launch that reads and writes weights of so many `bytes`.
    pub(super) fn conversion(&self, bytes: usize) -> f64 {
        const LAUNCH: f64 = 2.0;
        /// Its scattered accesses move each byte twice, at about half the memory's rate.
        const PASSES: f64 = 4.0;
        LAUNCH + PASSES * bytes as f64 / self.memory_bytes_per_us
    }
}

/// The table's architectures, names and values. The fallback's come first.
fn lines() -> impl Iterator<Item = [&'static str; 3]> {
    let lines = include_str!("rates.tsv").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split('\t').collect::<Vec<_>>().try_into().expect("a line has three fields"))
}

#[cfg(test)]
mod tests {
    use gpu_core::profiles;

    use super::*;

    #[test]
    fn the_table_names_only_rates_that_exist_and_every_device_has_all() {
        let names: Vec<_> = Rates::default().named().into_iter().map(|(name, _)| name).collect();
        assert_eq!(lines().find(|[_, name, _]| !names.contains(name)), None);
        for caps in profiles::all() {
            assert_eq!(Rates::of(&caps).named().into_iter().find(|(_, rate)| **rate <= 0.0), None);
        }
        let memory = |caps| Rates::of(&caps).memory_bytes_per_us;
        assert!(memory(profiles::a100()) < memory(profiles::h100()));
        assert!(memory(profiles::h100()) < memory(profiles::b200()));
    }
}
