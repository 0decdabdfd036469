//! The direct kernel on the software model, whose run of the whole suite has no tensor maps.

use gpu_core::profiles;
use kernwright_conformance::{Grade, Selection, run};
use kernwright_tests::model::Model;
use kernwright_tests::{conclude, present, print_outcome};

/// With so few multiprocessors, a persistent block takes several tiles of even these small products.
#[test]
fn the_direct_kernel_on_the_software_model() {
    const ROW: &str = "cuda (software model): direct";
    let mut caps = profiles::h100();
    caps.multiprocessors = 2;
    let Some(model) = present(ROW, Model::new(caps)) else { return };
    let report = run(&model, &Selection::new(Grade::Quick, "/direct-"), &mut print_outcome);
    assert!(report.passed > 10, "{report}");
    conclude(ROW, &report);
}
