//! The conformance suite on the host and on every backend that this machine has.

use gpu_core::{Backend, ElementType, MatrixUnit, Result, profiles};
use kernwright_conformance::{Grade, Report, Selection, Trial, run, run_on_host};
use kernwright_cuda::Cuda;
use kernwright_tests::model::Model;
use kernwright_tests::twins::Twinned;
use kernwright_tests::{conclude, present, print_outcome, record, selection};
use kernwright_wgpu::Wgpu;

fn suite<B: Backend>(row: &str, opened: Result<B>) {
    let Some(backend) = present(row, opened) else { return };
    let identity = &backend.capabilities().identity;
    let report = run(&backend, &selection(identity.software), &mut print_outcome);
    // `cargo xtask test-all-backends --require-gpu` looks for this word.
    let kind = if identity.software { "" } else { " (hardware)" };
    conclude(&format!("{row}{kind}: {}", identity.name), &report);
}

/// Runs the cases of `selection`, and adds their outcomes to `report`.
fn add_cases<B: Backend>(report: &mut Report, backend: &B, selection: &Selection) {
    run(backend, selection, &mut |name, outcome| {
        print_outcome(name, outcome);
        report.add(name, outcome.clone());
    });
}

/// Runs the quick cases of each of the `filters`. Each must have one that passes.
fn some_cases<B: Backend>(row: &str, backend: &B, filters: &[&str]) {
    let mut report = Report::default();
    for filter in filters {
        let before = report.passed;
        add_cases(&mut report, backend, &Selection::new(Grade::Quick, filter));
        assert!(report.passed > before, "no case of {filter} passed");
    }
    conclude(row, &report);
}

#[test]
fn host() {
    conclude("host", &run_on_host(&selection(true), &mut print_outcome));
}

#[test]
fn cuda() {
    suite("cuda", Cuda::open(0));
}

#[test]
fn cuda_sources_on_the_software_model() {
    // The runtime's cases for these two features check a driver, in code that only a GPU runs. The next two tests have the
    // kernels that take cooperative launches.
    let mut caps = profiles::h100();
    (caps.features.tensor_maps, caps.features.cooperative_launch) = (false, false);
    suite("cuda (software model)", Model::new(caps));
}

/// With no clusters, strips are held by teams: small ones on a whole A100, and cooperative ones on a slice of it.
#[test]
fn teams_on_the_software_model() {
    const ROW: &str = "cuda (software model)";
    const FILTERS: [&str; 5] = [
        "qr/shape/1x1100x70",
        "mild/1x1100x170",
        "like Kahan's/1x1100x170",
        "rows/filled in/1x800x100",
        "routine/f32/factors/1x1100x70",
    ];
    for multiprocessors in [108, 6] {
        let mut caps = profiles::a100();
        caps.multiprocessors = multiprocessors;
        let Some(model) = present(ROW, Model::new(caps)) else { return };
        some_cases(&format!("{ROW}: teams on {multiprocessors} multiprocessors"), &model, &FILTERS);
    }
}

/// Two multiprocessors with little shared memory hold so few rows that even the quick cases have tails, and the thin kernel
/// takes several rows and matrices in turn.
#[test]
fn tails_on_the_software_model() {
    const ROW: &str = "cuda (software model): tails";
    let mut caps = profiles::a100();
    (caps.multiprocessors, caps.limits.shared_bytes) = (2, profiles::rtx5090().limits.shared_bytes);
    let Some(model) = present(ROW, Model::new(caps)) else { return };
    for (filter, fewest) in [("-tailed", 30), ("/thin", 20)] {
        let report = run(&model, &Selection::new(Grade::Quick, filter), &mut print_outcome);
        conclude(&format!("{ROW}, {filter}"), &report);
        assert!(report.passed >= fewest, "{report}");
    }
}

/// With WebGPU's default limits, so that what passes here passes on the weakest device.
#[test]
fn wgpu() {
    suite("wgpu", Wgpu::open_minimal(0));
}

/// With the optional features and the adapter's own limits: every case on hardware. In software, those that the
/// weakest device leaves out, and those with empty operands, whose bindings that device's coarse alignment pads.
#[test]
fn wgpu_with_features() {
    let Some(gpu) = present("wgpu, features", Wgpu::open(0)) else { return };
    let (identity, mut report) = (&gpu.capabilities().identity, Report::default());
    let quick = ["/f64/", "x0", "/0x", "grouped/no ", "only a bias", "/held-"]
        .map(|filter| Selection::new(Grade::Quick, filter));
    for selection in if identity.software { quick.into() } else { vec![selection(false)] } {
        add_cases(&mut report, &gpu, &selection);
    }
    conclude(&format!("wgpu, features: {}", identity.name), &report);
}

/// A few cases that between them reach every kernel with workgroup memory, but for those of the next test.
#[test]
fn wgsl_reads_no_workgroup_memory_that_it_has_not_written() {
    const ROW: &str = "wgpu (poisoned workgroup memory)";
    let Some(gpu) = present(ROW, Wgpu::open_minimal(0)) else { return };
    let filters = [
        "qr/shape/5x20x20",
        "qr/shape/1x257x97",
        "routine/f32/qr/5x7x32",
        "routine/f32/qr/1x9000x3",
        "routine/f32/factors/1x700x36",
        "routine/f32/lstsq/2x72x33",
        "complex/complex64/factors/37x8x7",
        "eigh/f32/shape/1x129",
        "mxfp4/matmul/shape/5x37x96",
        "experts/grouped/few rows",
        "experts/layer/9x2 of 3x96x64",
    ];
    some_cases(ROW, &Twinned::new(gpu.clone(), gpu.capabilities().clone()), &filters);
}

#[test]
fn cooperative_twins() {
    const ROW: &str = "wgpu (twins)";
    let Some(gpu) = present(ROW, Wgpu::open(0)) else { return };
    let mut caps = gpu.capabilities().clone();
    if !(caps.subgroups.operations && caps.element_types.contains(&ElementType::F16)) {
        return record(ROW, [0, 0, 0, 1], "they need f16 and subgroups");
    }
    caps.matrix_units = vec![MatrixUnit::Cooperative];
    let twinned = Twinned::new(gpu, caps);
    // One candidate has two sides and one has one. The others are much the same, and lavapipe is slow to compile each.
    let filter = selection(true).filter;
    let usual =
        ["/cooperative-n128", "/cooperative-n32", "experts/grouped/few ", "experts/layer/9x2 of 3x96x64"];
    let filters = if filter.is_empty() { usual.into() } else { vec![&*filter] };
    for filter in filters {
        let report = run(&twinned, &Selection::new(Grade::Quick, filter), &mut print_outcome);
        conclude(&format!("{ROW}: {}", filter.trim_start_matches('/')), &report);
    }
    // If every row were a stray, the plain kernel would hide a mistake in this one.
    let mistaken = twinned.with_mistake("- 128 + exponent", "- 127 + exponent");
    let report = run(
        &mistaken,
        &Selection::new(Grade::Quick, "shape/17x33x1056/Prepacked/cooperative-n64"),
        &mut |_, _| (),
    );
    assert!(report.passed == 0 && !report.failed.is_empty(), "{report}");
}

/// Blackwell's trials with the twins, and then with each of some mistakes, which a trial must find.
fn blackwell<B: Backend>(row: &str, backend: &B) {
    /// The cases that must find it, their trial, the right text, and the wrong one.
    const MISTAKES: &[(&str, &str, &str, &str)] = &[
        ("mxfp4/matmul/shape/5x37x96", "mxfp4:tcgen05", "operand(first, 16, 512)", "operand(first, 16, 256)"),
        ("mxfp4/matmul/shape/5x37x96", "mxfp4:tcgen05", "4ull << 61", "6ull << 61"),
        ("mxfp4/matmul/shape/5x37x96", "mxfp4:tcgen05", "| half << 5", ""),
        ("nvfp4/matmul/given input scale", "mxfp4:tcgen05-nvfp4", "half * BLOCK_SPANS / 2", "0"),
        (
            "nvfp4/matmul/measured input scale",
            "mxfp4:tcgen05-nvfp4",
            "SIGN_BITS = 0x88888888u",
            "SIGN_BITS = 0",
        ),
        ("nvfp4/matmul/given input scale", "mxfp4:scaled-mma-nvfp4", "0x3276 : 0x5410", "0x7632 : 0x5410"),
        (
            "nvfp4/matmul/measured input scale",
            "mxfp4:scaled-mma-nvfp4",
            "scales &= ~TOP_BITS",
            "scales &= ~0u",
        ),
        (
            "mxfp4/matmul/shape/19x136x32",
            "mxfp4:tcgen05",
            "rows[e][column % 32]",
            "rows[e][threadIdx.x % 32]",
        ),
        ("mxfp4/matmul/bf16 activations", "mxfp4:tcgen05-bf16", "2ull << 61", "4ull << 61"),
        ("mxfp4/matmul/bf16 activations", "mxfp4:tcgen05-bf16", "bytes_as_pairs(word)", "word"),
        ("experts/grouped/one expert", "experts:tcgen05-bf16", "a + 2 * k", "a + k"),
        (
            "experts/grouped/one expert",
            "experts:tcgen05-bf16",
            "column / 16, column / 4 % 4",
            "column / 4 % 2, column / 8",
        ),
        ("grouped/whole vectors", "experts:tcgen05-bf16", "WORDS], i / WORDS)", "WORDS], 0)"),
        ("88x4 of 2x96x160/Bf16", "experts:tcgen05-bf16", "WORDS], i / WORDS)", "WORDS], 0)"),
        ("mxfp4/matmul/shape/5x37x96", "mxfp4:scaled-mma", "0x15 : 0x40", "0x51 : 0x40"),
        ("5x37x96/Plain/tcgen05paired", "mxfp4:tcgen05", "0x7531 : 0x6420", "0x6420 : 0x7531"),
        ("19x136x32/Prepacked/tcgen05paired", "mxfp4:tcgen05", "+ rank * own_rows", ""),
        (
            "experts/grouped/some rows",
            "experts:tcgen05",
            "min(own_run + i, last_run)",
            "min(own_run, last_run)",
        ),
        (
            "experts/grouped/some rows",
            "experts:tcgen05",
            "place_in_line(place, g % STEP_BLOCKS)",
            "g % STEP_BLOCKS",
        ),
        ("experts/grouped/some rows", "experts:scaled-mma", "0x15 : 0x40", "0x51 : 0x40"),
        ("qr/shape/1x200x200", "qr:tcgen05", "b + SLICE_PIECES * slice", "b + slice"),
        ("qr/shape/1x200x200", "qr:tcgen05", "row % 4 * (column_stride - 1)", "0"),
    ];
    let try_out = |twinned: &Twinned<B>, trial: Trial| {
        let hold = |twinned: &Twinned<B>, mut selection: Selection| -> Report {
            selection.trial = Some(trial);
            run(twinned, &selection, &mut print_outcome)
        };
        // One thread does the work of a twin of tcgen05, so even on a GPU the large cases would take hours.
        let report = hold(twinned, selection(true));
        conclude(&format!("{row}: {trial}, {}", twinned.capabilities().identity.name), &report);
        for (case, _, right, wrong) in MISTAKES.iter().filter(|mistake| mistake.1 == trial.to_string()) {
            let report =
                hold(&twinned.clone().with_mistake(right, wrong), Selection::new(Grade::Quick, case));
            assert!(report.passed == 0 && !report.failed.is_empty(), "`{wrong}` for `{right}`: {report}");
        }
    };
    let devices = [profiles::b200(), profiles::rtx5090()].map(|caps| Twinned::new(backend.clone(), caps));
    let trials: Vec<_> = devices.iter().flat_map(|twinned| Trial::all(twinned.capabilities())).collect();
    assert!(MISTAKES.iter().all(|mistake| trials.iter().any(|trial| trial.to_string() == mistake.1)));
    std::thread::scope(|scope| {
        for twinned in &devices {
            Trial::all(twinned.capabilities())
                .into_iter()
                .for_each(|trial| _ = scope.spawn(move || try_out(twinned, trial)));
        }
    });
}

#[test]
fn blackwell_twins_on_the_software_model() {
    const ROW: &str = "cuda (software model)";
    present(ROW, Model::new(profiles::h100())).inspect(|model| blackwell(ROW, model));
}

#[test]
fn blackwell_twins_on_hopper() {
    match present("cuda (twins)", Cuda::open(0)) {
        Some(gpu) if gpu.capabilities().has(MatrixUnit::Wgmma) => blackwell("cuda (twins)", &gpu),
        Some(_) => record("cuda (twins)", [0, 0, 0, 1], "they need an H100 or H200"),
        None => {}
    }
}
