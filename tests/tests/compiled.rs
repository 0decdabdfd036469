//! Compiles the kernels for each supported architecture, and reads the result. It needs no GPU.

use std::collections::HashSet;
use std::process::Command;

use gpu_core::{Capabilities, Kernel, profiles};
use kernwright_conformance::Collector;
use kernwright_tests::inventory::{Entry, kernels, one_of_each, sample};
use kernwright_tests::toolchain::{Built, Toolchain};
use kernwright_tests::twins::Twinned;
use kernwright_tests::{present, record};
use rayon::prelude::*;

struct Compiled(Vec<(Entry, Built)>);

impl Compiled {
    fn of(caps: &Capabilities, entries: Vec<Entry>) -> Option<Self> {
        let row = format!("{} (compiled only): {}", caps.identity.backend, caps.identity.architecture);
        let toolchain = present(&row, Toolchain::find(caps))?;
        let build = |entry: Entry| toolchain.build(&entry.kernel).map(|built| (entry, built));
        let (built, failures): (Vec<_>, Vec<_>) =
            entries.into_par_iter().with_max_len(1).map(build).partition(Result::is_ok);
        record(&row, [built.len(), failures.len(), 0, 0], "");
        let compiled = Self(
            failures
                .into_iter()
                .chain(built)
                .map(|one| one.unwrap_or_else(|error| panic!("{error}")))
                .collect(),
        );
        compiled.expect_parameters_as_declared();
        Some(compiled)
    }

    /// Each kernel takes as many bytes as a launch of its declaration passes.
    fn expect_parameters_as_declared(&self) {
        const TENSOR_MAP_BYTES: usize = 128;
        const TENSOR_MAP_ALIGNMENT: usize = 64;
        for (Entry { kernel, .. }, built) in &self.0 {
            let arguments = kernel.declaration().expect("every kernel is declared").arguments;
            let maps = arguments.tensor_maps().count();
            let words = 2 * arguments.regions().count() + arguments.scalars().len();
            let alignment = if maps > 0 { TENSOR_MAP_ALIGNMENT } else { 1 };
            let passed = (maps * TENSOR_MAP_BYTES + words * size_of::<u64>()).next_multiple_of(alignment);
            assert_eq!(built.parameter_bytes, passed, "{kernel}");
        }
    }

    /// Checks that some kernel's name has all of `names`, and that the text of each such has all of `instructions`.
    fn expect(&self, names: &[&str], instructions: &[&str]) {
        let is_named =
            |(entry, _): &&(Entry, Built)| names.iter().all(|name| entry.kernel.to_string().contains(name));
        assert!(self.0.iter().any(|one| is_named(&one)), "{names:?} was not among the kernels");
        for (entry, built) in self.0.iter().filter(is_named) {
            let missing = instructions.iter().find(|instruction| !built.text.contains(*instruction));
            assert_eq!(missing, None, "in {}", entry.kernel);
        }
    }

    /// Builds each kind of tcgen05 kernel again, with its test for a full tile made to hold. Only stores of 16 bytes may remain.
    fn expect_wide_stores(&self, toolchain: &Toolchain) {
        const FULL_TILE: &str = "has_whole_vectors =";
        let has_narrow_store = |ptx: &str| {
            ptx.split_whitespace().any(|word| word.starts_with("st.global") && !word.contains(".v4."))
        };
        let mut seen = HashSet::new();
        let is_new = |(Entry { kernel, .. }, _): &&(Entry, Built)| {
            let traits = ["CLUSTER=1,", "GATED=1"].map(|constant| kernel.to_string().contains(constant));
            kernel.entry().ends_with("tcgen05") && seen.insert((kernel.entry(), traits))
        };
        let kinds: Vec<_> = self.0.iter().filter(is_new).collect();
        assert!(kinds.len() >= 9, "there are only {} kinds", kinds.len());
        kinds.into_par_iter().for_each(|(Entry { kernel, .. }, built)| {
            let source = kernel.source().unwrap().replace(FULL_TILE, &format!("{FULL_TILE} true ||"));
            let full = Kernel::from_string(kernel.format(), kernel.entry(), source);
            let ptx = toolchain.build(&full).unwrap().text;
            assert!(has_narrow_store(&built.text), "{kernel} stores no edge, or the check is blind");
            assert!(ptx.contains("st.global.v4") && !has_narrow_store(&ptx), "{kernel}");
        });
    }

    fn expect_no_spill(&self, is_held: impl Fn(&Entry) -> bool) {
        let spilling = self.0.iter().filter(|(entry, built)| is_held(entry) && built.spilled_bytes > 0);
        let names: Vec<_> =
            spilling.map(|(entry, built)| format!("{}: {}", entry.kernel, built.spilled_bytes)).collect();
        assert!(names.is_empty(), "these spill so many bytes: {names:#?}");
    }
}

/// It compiles those that are `also_wanted`, and the entry points and best guesses that no `covered` device has.
fn nvidia(
    caps: Capabilities,
    covered: &[Capabilities],
    also_wanted: impl FnMut(&Entry) -> bool,
) -> Option<Compiled> {
    let compiled = Compiled::of(&caps, sample(&caps, covered, also_wanted).unwrap())?;
    for entry in ["qr_strip", "mxfp4_fused", "mxfp4_streamed"] {
        compiled.expect(&[entry], &[".entry"]);
    }
    compiled.expect(&["mxfp4_fused"], &["mma.sync"]);
    compiled.expect(&["experts_fused"], &["mma.sync"]);
    compiled.expect(&["experts_gemv"], &["mma.sync", "cp.async"]);
    compiled.expect_no_spill(|one| one.kernel.entry().starts_with("experts"));
    Some(compiled)
}

/// The same for AMD, with one kernel of each entry point.
fn amd(caps: Capabilities, covered: &[Capabilities], also_wanted: fn(&str) -> bool) -> Option<Compiled> {
    let mut is_first = one_of_each();
    let entries = sample(&caps, covered, |one| is_first(one) || also_wanted(&one.kernel.to_string()));
    let compiled = Compiled::of(&caps, entries.unwrap())?;
    compiled.expect_no_spill(|_| true);
    compiled.expect(&["qr_update_mfma", "DOUBLE=0", "SPLIT=0"], &["v_mfma_f32_16x16x4_f32"]);
    compiled.expect(&["qr_update_mfma", "DOUBLE=1"], &["v_mfma_f64_16x16x4_f64"]);
    compiled.expect(&["qr_wave_panel"], &["row_ror:4", "row_ror:8"]);
    compiled.expect(&["qr_update_mfma", "SPLIT=1"], &["v_mfma_f32_16x16x16_bf16"]);
    // A block of one wave needs none.
    compiled.expect(&["qr_panel", "THREADS=256"], &["s_barrier"]);
    compiled.expect(&["experts_portable"], &["s_barrier"]);
    // A flat access would mean that the compiler has lost track of where memory lies.
    assert!(compiled.0.iter().all(|(_, built)| !built.text.contains("flat_")));
    Some(compiled)
}

#[test]
fn sm_80() {
    let mut is_first = one_of_each();
    nvidia(profiles::a100(), &[profiles::h100()], |one| {
        is_first(one) || one.kernel.entry() == "experts_streamed"
    });
}

#[test]
fn sm_90a() {
    // Of the many tilings of these, the best guesses are enough.
    let tiled = ["qr_strip", "mxfp4_fused", "mxfp4_streamed", "mxfp4_pipelined", "mxfp4_direct", "mxfp4_fp8"];
    let is_wanted = |one: &Entry| !tiled.contains(&one.kernel.entry());
    let Some(compiled) = nvidia(profiles::h100(), &[], is_wanted) else { return };
    compiled.expect(&["qr_panel", "DOUBLE=0"], &["sqrt.rn.f32"]);
    compiled.expect(&["qr_packed", "DOUBLE=1"], &["sqrt.rn.f64"]);
    compiled.expect(&["mxfp4_pipelined"], &["wgmma.mma_async", "cp.async.bulk"]);
    for entry in ["mxfp4_direct", "mxfp4_fp8", "experts_pipelined", "experts_fp8"] {
        compiled.expect(&[entry], &["wgmma.mma_async", "cp.async.bulk", "elect.sync"]);
    }
    compiled.expect(&["dense_product(", "DOUBLE=0"], &["mma.sync.aligned.m16n8k8.row.col.f32.tf32"]);
    compiled.expect(&["dense_product", "DOUBLE=1"], &["mma.sync.aligned.m16n8k8.row.col.f64"]);
    compiled.expect(&["dense_product_wgmma"], &["m64n128k8.f32.tf32"]);
    for headline in ["qr_strip", "dense_product_wgmma", "mxfp4_pipelined", "mxfp4_direct", "mxfp4_fused"] {
        compiled.expect_no_spill(|one| one.kernel.entry() == headline);
    }
}

#[test]
fn sm_100a() {
    let mut is_first = one_of_each();
    let is_wanted = |one: &Entry| {
        let entry = one.kernel.entry();
        one.is_default
            || entry.ends_with("tcgen05")
            || (is_first(one) && (entry.starts_with("experts") || entry.starts_with("mxfp4")))
    };
    let Some(compiled) = nvidia(profiles::b200(), &[profiles::h100()], is_wanted) else { return };
    let pipeline = ["tcgen05.alloc", "tcgen05.commit", "tcgen05.ld", "tcgen05.dealloc", "elect.sync"];
    compiled.expect(&["mxfp4_tcgen05"], &["tcgen05.cp", "cp.async.bulk.tensor"]);
    compiled.expect(&["mxfp4_tcgen05", "ENCODING=0"], &["kind::mxf4.block_scale"]);
    compiled.expect(&["mxfp4_tcgen05", "ENCODING=1"], &["kind::mxf4nvf4.block_scale.scale_vec::4X"]);
    compiled.expect(&["mxfp4_stage_fp4"], &["cvt.rn.satfinite.e2m1x2"]);
    compiled.expect(&["dense_product_tcgen05"], &["tcgen05.st", "kind::tf32"]);
    for entry in ["mxfp4_paired_tcgen05", "experts_paired_tcgen05"] {
        let pair = ["tcgen05.cp.cta_group::2", "tcgen05.mma.cta_group::2.kind::mxf4", "multicast::cluster"];
        compiled.expect(&[entry], &pair);
        compiled.expect(&[entry], &["cp.async.bulk.tensor"]);
    }
    for entry in ["mxfp4_widened_tcgen05", "experts_tcgen05"] {
        compiled.expect(&[entry], &["tcgen05.st", "tcgen05.mma.cta_group::1.kind::f16"]);
    }
    compiled.expect(&["_tcgen05("], &pipeline);
    compiled.expect_no_spill(|one| one.is_default || one.kernel.entry().ends_with("tcgen05"));
    compiled.expect_wide_stores(&Toolchain::find(&profiles::b200()).unwrap());
}

/// Its other kernels are those of the architectures above, so only its own best guesses are compiled.
#[test]
fn sm_120a() {
    let is_fp4 = |entry: &Entry| entry.kernel.to_string().contains("FP4=1");
    let caps = profiles::rtx5090();
    let entries = sample(&caps, &[profiles::h100(), profiles::a100()], is_fp4).unwrap();
    let Some(compiled) = Compiled::of(&caps, entries) else { return };
    for entry in ["mxfp4_fused", "mxfp4_streamed", "experts_fused", "experts_streamed"] {
        compiled.expect(
            &[entry, "FP4=1", "ENCODING=0"],
            &["mma.sync.aligned.m16n8k64.row.col.kind::mxf4.block_scale"],
        );
    }
    compiled
        .expect(&["mxfp4_streamed", "FP4=1", "ENCODING=1"], &["kind::mxf4nvf4.block_scale.scale_vec::4X"]);
    compiled.expect(&["mxfp4_fused", "FP4=1"], &["cvt.rn.satfinite.e2m1x2"]);
    compiled.expect_no_spill(is_fp4);
}

#[test]
fn the_twins_of_blackwell_assemble_for_hopper() {
    let Some(toolchain) = present("cuda (compiled only): twins", Toolchain::find(&profiles::h100())) else {
        return;
    };
    for (caps, name) in [
        (profiles::b200(), "mxfp4_paired_tcgen05"),
        (profiles::b200(), "mxfp4_widened_tcgen05"),
        (profiles::b200(), "dense_product_tcgen05"),
        (profiles::rtx5090(), "FP4=1"),
    ] {
        let entry = kernels(&caps)
            .unwrap()
            .into_iter()
            .find(|entry| entry.kernel.to_string().contains(name))
            .unwrap();
        let kernel = Twinned::new(Collector::new(profiles::h100()), caps).swapped(&entry.kernel).unwrap();
        toolchain.build(&kernel).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn gfx942() {
    let is_wanted = |name: &str| {
        name.starts_with("qr_update_mfma") || name.starts_with("qr_panel") && name.contains("THREADS=256")
    };
    let Some(compiled) = amd(profiles::mi300x(), &[profiles::mi355x()], is_wanted) else { return };
    for entry in ["mxfp4_widened", "experts_mfma"] {
        compiled.expect(&[entry], &["v_mfma_f32_16x16x16_bf16", "global_load_dwordx4"]);
    }
}

#[test]
fn gfx950() {
    let is_wanted = |name: &str| {
        !name.starts_with("mxfp4_widened") && !name.starts_with("mxfp4_native") || name.contains("M_TILES=8")
    };
    let Some(compiled) = amd(profiles::mi355x(), &[], is_wanted) else { return };
    for (entry, built) in &compiled.0 {
        let packed =
            ["v_pk_fma_f32", "v_pk_mul_f32", "v_pk_add_f32"].into_iter().find(|one| built.text.contains(one));
        assert_eq!(packed, None, "in {}", entry.kernel);
    }
    compiled.expect(&["mxfp4_native"], &["v_mfma_scale_f32_16x16x128_f8f6f4"]);
    compiled.expect(&["mxfp4_native(", "STAGED=0"], &["v_cvt_scalef32_pk_fp4_bf16"]);
    // `cbsz` gives the type of the weights, and B's is E4M3 unless `blgp` says otherwise.
    for names in [&["mxfp4_native_fp8"][..], &["experts_mfma", "IN_FP8=1"]] {
        compiled.expect(names, &["v_mfma_scale_f32_16x16x128_f8f6f4", "cbsz:4"]);
    }
    compiled.expect(&["mxfp4_widened"], &["v_mfma_f32_16x16x32_bf16"]);
    compiled.expect(&["mxfp4_widened", "ENCODING=0"], &["v_cvt_scalef32_pk_bf16_fp4"]);
    compiled.expect(&["experts_mfma", "NATIVE=1"], &["v_mfma_scale_f32_16x16x128_f8f6f4"]);
    compiled.expect(&["experts_mfma", "NATIVE=0", "IN_FP8=0"], &["v_mfma_f32_16x16x32_bf16"]);
    let largest = compiled.0.iter().filter(|(entry, _)| entry.kernel.to_string().contains("M_TILES=8"));
    assert!(largest.inspect(|(entry, built)| built.expect_loads_in_flight(&entry.kernel)).count() >= 4);
    // Codes and values come 16 bytes at a time. Nothing else is loaded but scale bytes and six buffers' addresses.
    for (entry, built) in compiled.0.iter().filter(|(entry, _)| entry.kernel.entry() == "mxfp4_native") {
        let [all, vectors, addresses, bytes] = ["", "dwordx4", "dwordx2", "ubyte"]
            .map(|kind| built.text.matches(&format!("global_load_{kind}")).count());
        assert!(vectors > 0 && addresses <= 6 && all == vectors + addresses + bytes, "{}", entry.kernel);
    }
}

/// The search follows the environment, so it runs in a child.
#[cfg(target_os = "linux")]
#[test]
fn a_missing_or_old_nvrtc_says_what_to_do() {
    let folder = tempfile::tempdir().unwrap();
    let (source, old) = (folder.path().join("old.cpp"), folder.path().join("old.so"));
    let others = "CreateProgram CompileProgram DestroyProgram GetProgramLogSize GetProgramLog GetCUBINSize GetCUBIN GetPTXSize GetPTX GetNumSupportedArchs GetSupportedArchs";
    let others: String = others.split(' ').map(|name| format!("void nvrtc{name}() {{}}")).collect();
    let text = format!(
        "extern \"C\" {{ int nvrtcVersion(int* a, int* b) {{ *a = 12, *b = 4; return 0; }} {others} }}"
    );
    std::fs::write(&source, text).unwrap();
    assert!(
        Command::new("g++")
            .args(["-shared", "-fPIC", "-o"])
            .args([&old, &source])
            .status()
            .unwrap()
            .success()
    );
    for (path, cause) in
        [(&*old, "is NVRTC 12.4"), (&source, "does not load"), (folder.path(), "was not found")]
    {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kernels"));
        let ran = command.arg(folder.path().join("out")).env("KERNWRIGHT_NVRTC", path).output().unwrap();
        let errors = String::from_utf8_lossy(&ran.stderr);
        assert!(errors.contains(cause) && errors.contains("pip install nvidia-cuda-nvrtc"), "{errors}");
    }
}
