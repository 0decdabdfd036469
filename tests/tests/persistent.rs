//! The persistent kernels on the software model, whose run of the whole suite has no tensor maps and many multiprocessors.

use gpu_core::profiles;
use kernwright_conformance::{Collector, Grade, Selection, Trial, run};
use kernwright_dense::{Prepared, Triangle, TriangularSolve};
use kernwright_mxfp4::{Activations, Format, Layout, Tuning};
use kernwright_tests::model::Model;
use kernwright_tests::twins::Twinned;
use kernwright_tests::{conclude, present, print_outcome};
use kernwright_tuning::Tunable;

/// With so few multiprocessors, a persistent block takes several tiles of even these small products.
#[test]
fn the_persistent_kernels_on_the_software_model() {
    const ROW: &str = "cuda (software model): persistent";
    let mut caps = profiles::h100();
    caps.multiprocessors = 4;
    let Some(model) = present(ROW, Model::new(caps)) else { return };
    for kernel in ["/direct-", "/directstreamk-", "/wgmma-", "/wgmmastreamk-", "/fp8-", "/fp8streamk-"] {
        let report = run(&model, &Selection::new(Grade::Quick, kernel), &mut print_outcome);
        conclude(&format!("{ROW} {kernel}"), &report);
        assert!(report.passed >= 10, "{report}");
    }
}

/// The suite names these candidates, and would pass over one that is gone.
#[test]
fn the_suite_has_each_of_its_pinned_candidates() {
    for (filter, cases) in [("/tall tiles/", 10), ("/rings/", 6)] {
        let report =
            run(&Collector::new(profiles::h100()), &Selection::new(Grade::Quick, filter), &mut |_, _| ());
        assert_eq!(report.passed + report.failed.len() + report.unsupported.len(), cases, "{report}");
    }
}

/// Seven tiles of five steps give five blocks seven steps each, so the third block's share meets three tiles.
#[test]
fn a_share_of_two_waves_may_meet_three_tiles() {
    let mut caps = profiles::h100();
    caps.multiprocessors = 5;
    let Some(model) = present("cuda (software model): two waves", Model::new(caps)) else { return };
    let weights = Format::new(128, 5 * 128, Layout::Prepacked).unwrap();
    for (kernel, activations) in
        [("direct", Activations::Bf16), ("wgmma", Activations::Bf16), ("fp8", Activations::Fp8)]
    {
        let tuning = Tuning::new(7 * 64, weights, activations);
        let candidate = Tuning::space().find(&format!("{kernel}streamk-m64-n16x8-k1x1-r1")).unwrap();
        let (matmul, data) = (tuning.prepare(&model, candidate).unwrap(), tuning.data(&model).unwrap());
        assert!(tuning.check(&model, &matmul, &data).unwrap(), "{kernel}");
    }
}

/// The same for the B200's, whose trials leave most blocks one tile or none.
#[test]
fn the_pipelines_of_a_b200_on_their_twins() {
    const ROW: &str = "cuda (software model): persistent twins";
    let Some(model) = present(ROW, Model::new(profiles::h100())) else { return };
    let mut caps = profiles::b200();
    caps.multiprocessors = 2;
    let (trials, twinned) = (Trial::all(&caps), Twinned::new(model, caps));
    for (name, cases) in [
        ("mxfp4:tcgen05-bf16", "bf16 shape/600x270x160"),
        ("experts:tcgen05-bf16", "grouped/every width"),
        ("mxfp4:tcgen05", "many tiles/420x270x288/Prepacked/tcgen05paired"),
        ("experts:tcgen05", "grouped/every quantised width"),
        ("qr:tcgen05", "qr/shape/1x193x270"),
    ] {
        let mut selection = Selection::new(Grade::Quick, cases);
        selection.trial = trials.iter().copied().find(|trial| trial.to_string() == name);
        let report = run(&twinned, &selection, &mut print_outcome);
        conclude(&format!("{ROW}, {name}"), &report);
        assert!(selection.trial.is_some() && report.passed > 0, "{name}: {report}");
    }
}

/// Only with so few does a product of the quick cases repay its large tile.
#[test]
fn the_wgmma_product_on_the_software_model() {
    const ROW: &str = "cuda (software model): wgmma product";
    let mut caps = profiles::h100();
    caps.multiprocessors = 1;
    let collector = Collector::new(caps.clone());
    Prepared::new(&collector, TriangularSolve::new([1, 260, 260], [1, 260, 140], Triangle::Lower), &())
        .unwrap();
    assert!(collector.kernels().iter().any(|kernel| kernel.entry() == "dense_product_wgmma"));
    let Some(model) = present(ROW, Model::new(caps)) else { return };
    for cases in ["triangular/f32/1x260", "qr/shape/1x257x97/blocked"] {
        let report = run(&model, &Selection::new(Grade::Quick, cases), &mut print_outcome);
        conclude(&format!("{ROW}, {cases}"), &report);
        assert!(report.passed > 0, "{report}");
    }
}
