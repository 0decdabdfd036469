//! When a process is told to run `kernwright verify`. It has a process, a logger and a cache folder of its own.

use std::sync::Mutex;

use gpu_core::profiles;
use kernwright_conformance::Collector;
use kernwright_mxfp4::{Activations, Format, Layout, Matmul, Options, Problem};
use kernwright_qr::{self as qr, Geqrf};

struct Warnings(Mutex<Vec<String>>);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

#[test]
fn only_where_a_trial_would_change_the_kernel_and_with_the_runtime_that_needs_it() {
    static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));
    let cache = tempfile::tempdir().unwrap();
    // SAFETY: this is the only test of its process.
    unsafe { std::env::set_var("KERNWRIGHT_CACHE_DIR", cache.path()) };
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let warnings = || std::mem::take(&mut *WARNINGS.0.lock().unwrap());

    let mut caps = profiles::b200();
    (caps.identity.driver, caps.identity.compiler) = ("CUDA 13.1".into(), "NVRTC 12.9".into());
    let device = Collector::new(caps);
    let multiply = |activations, reproducible| {
        let problem = Problem::new(512..=512, Format::new(4096, 4096, Layout::Prepacked).unwrap());
        let options = Options::default().with_reproducible(reproducible);
        Matmul::prepare(&device, problem.with_activations(activations), &options).unwrap();
    };
    let factor = |options| Geqrf::prepare(&device, qr::Problem::new([2, 512, 512]), &options).is_ok();

    multiply(Activations::F16, false);
    multiply(Activations::F16, true);
    assert!(factor(qr::Options::default()));
    assert_eq!(warnings(), [""; 0]);

    multiply(Activations::default(), false);
    multiply(Activations::default(), false);
    let told = warnings();
    assert!(
        matches!(&told[..], [one] if one.contains("NVIDIA B200 with CUDA 13.1 and NVRTC 12.9")),
        "{told:?}"
    );

    assert!(!factor(qr::Options::default().with_candidate("tcgen05-blocked-1")));
    assert!(matches!(&warnings()[..], [one] if one.contains("tcgen05 kernels of qr")));
}
