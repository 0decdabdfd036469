//! The persistent kernels on the software model, whose run of the whole suite has no tensor maps and many multiprocessors.

use gpu_core::profiles;
use kernwright_conformance::{Grade, Selection, run};
use kernwright_tests::model::Model;
use kernwright_tests::{conclude, present, print_outcome};

/// With so few multiprocessors, a persistent block takes several tiles of even these small products.
#[test]
fn the_persistent_kernels_on_the_software_model() {
    const ROW: &str = "cuda (software model): persistent";
    let mut caps = profiles::h100();
    caps.multiprocessors = 2;
    let Some(model) = present(ROW, Model::new(caps)) else { return };
    for kernel in ["/direct-", "/fp8-"] {
        let report = run(&model, &Selection::new(Grade::Quick, kernel), &mut print_outcome);
        conclude(&format!("{ROW} {kernel}"), &report);
        assert!(report.passed >= 10, "{report}");
    }
}
