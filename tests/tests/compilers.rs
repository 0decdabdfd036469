//! Some kernels under the oldest compilers that are promised, and under the newest for the architectures that
//! `compiled.rs` leaves out. It needs no GPU. A compiler that crashes takes the test with it.

use std::collections::HashSet;

use gpu_core::{Capabilities, Kernel, Result, profiles};
use kernwright_cuda::Nvrtc;
use kernwright_hip::Compiler;
use kernwright_tests::generations::other_generations;
use kernwright_tests::toolchain::Toolchain;
use kernwright_tests::{inventory, present, record, tool};
use rayon::prelude::*;

/// The kernels whose instructions differ most among generations.
const TELLING: [&str; 4] = ["qr_strip", "mxfp4_fused", "mxfp4_tcgen05", "dense_product_tcgen05"];

fn sample(caps: &Capabilities, covered: &[Capabilities]) -> Vec<Kernel> {
    inventory::sample(caps, covered, |_| false).unwrap().into_iter().map(|entry| entry.kernel).collect()
}

fn expect_compiled(row: &str, kernels: &[Kernel], compile: impl Fn(&Kernel) -> Result<Vec<u8>> + Sync) {
    let failures: Vec<_> =
        kernels.par_iter().with_max_len(1).filter_map(|kernel| compile(kernel).err()).collect();
    record(row, [kernels.len() - failures.len(), failures.len(), 0, 0], "");
    assert!(!kernels.is_empty() && failures.is_empty(), "{row}: {failures:#?}");
}

#[test]
fn nvrtc_12_8() {
    const ROW: &str = "cuda (oldest NVRTC)";
    let Some(path) = tool(ROW, "KERNWRIGHT_TEST_OLDEST_NVRTC") else { return };
    // A search takes what the process has loaded, and the test beside this one must find the newest.
    let _newest = Nvrtc::find();
    let nvrtc = Nvrtc::find_at(Some(path)).unwrap();
    assert_eq!(nvrtc.version(), (12, 8));
    // For an RTX 50 the backend asks it only for PTX.
    let mut covered = Vec::new();
    for (caps, target) in [
        (profiles::h100(), "sm_90a"),
        (profiles::b200(), "sm_100a"),
        (profiles::a100(), "sm_80"),
        (profiles::rtx5090(), "compute_120a"),
    ] {
        let (mut kernels, mut seen) = (sample(&caps, &covered), HashSet::new());
        kernels.retain(|kernel| seen.insert(kernel.entry()));
        expect_compiled(&format!("{ROW}: {target}"), &kernels, |kernel| nvrtc.compile(kernel, target));
        covered.push(caps);
    }
}

#[test]
fn the_newest_nvrtc_on_the_other_generations() {
    const ROW: &str = "cuda (compiled only)";
    let Some(nvrtc) = present(ROW, Nvrtc::find()) else { return };
    for caps in other_generations() {
        let target = &caps.identity.architecture;
        let (mut kernels, mut left) = (sample(&caps, &[]), HashSet::from(TELLING));
        kernels.retain(|kernel| left.remove(kernel.entry()));
        expect_compiled(&format!("{ROW}: {target}"), &kernels, |kernel| nvrtc.compile(kernel, target));
    }
}

#[test]
fn clang_20() {
    const ROW: &str = "hip (oldest clang)";
    let Some(program) = tool(ROW, "KERNWRIGHT_TEST_OLDEST_CLANG") else { return };
    for (caps, covered) in [(profiles::mi355x(), vec![]), (profiles::mi300x(), vec![profiles::mi355x()])] {
        let target = &caps.identity.architecture;
        let compiler = Compiler::find_with(Some(program.clone()), target, None).unwrap();
        assert!(compiler.name().contains("version 20."), "{}", compiler.name());
        let (toolchain, kernels) = (Toolchain::Hip(compiler), sample(&caps, &covered));
        kernels.par_iter().for_each(|kernel| {
            let built = toolchain.build(kernel).unwrap_or_else(|error| panic!("{error}"));
            assert!(target != "gfx950" || !built.text.contains("v_pk_fma_f32"), "{kernel} has packed f32");
            if target == "gfx950" && kernel.to_string().contains("M_TILES=8") {
                built.expect_loads_in_flight(kernel);
            }
        });
        record(&format!("{ROW}: {target}"), [kernels.len(), 0, 0, 0], "");
    }
}
