//! The rates of the MXFP4 estimates against the measurements that they are fitted to.

use std::fs;

use kernwright_mxfp4::Rates;
use kernwright_tests::estimates::{Measurements, fit, quality};

fn measurements() -> Vec<Measurements> {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/measurements")).unwrap();
    let all: Vec<_> =
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap().parse().unwrap()).collect();
    assert!(!all.is_empty());
    all
}

#[test]
fn the_rates_are_those_that_the_measurements_give() {
    for measured in measurements() {
        let rates = Rates::of(&measured.caps);
        let (shipped, best) = (quality(&measured, rates), quality(&measured, fit(&measured, rates).unwrap()));
        assert!(shipped.error <= 1.001 * best.error, "run `cargo xtask refit`: {shipped:?}, not {best:?}");
    }
}

#[test]
fn the_first_guess_is_near_the_fastest_that_was_measured() {
    for measured in measurements() {
        let found = quality(&measured, Rates::of(&measured.caps));
        assert!(found.mean_loss <= 1.05 && found.worst_loss <= 1.2, "{found:?}");
    }
}
