//! Which kernels serve a Blackwell device before and after their trials. It has a process and a cache folder
//! of its own.

use gpu_core::{Capabilities, profiles};
use kernwright_conformance::{Collector, Trial};
use kernwright_mxfp4::{Format, Layout, Matmul, Options, Problem};
use kernwright_qr::{self as qr, Geqrf};

fn served(caps: &Capabilities) -> String {
    let problem = Problem::new(512..=512, Format::new(4096, 4096, Layout::Prepacked).unwrap());
    let matmul = Matmul::prepare(&Collector::new(caps.clone()), problem, &Options::default()).unwrap();
    matmul.candidate(512).unwrap().to_string().split('-').next().unwrap().into()
}

fn qr_may_use_tcgen05(caps: &Capabilities) -> bool {
    let pinned = qr::Options::default().with_candidate("tcgen05-blocked-1");
    Geqrf::prepare(&Collector::new(caps.clone()), qr::Problem::new([2, 512, 512]), &pinned).is_ok()
}

#[test]
fn mma_sync_serves_until_a_trial_has_passed_and_after_one_has_failed() {
    let cache = tempfile::tempdir().unwrap();
    // SAFETY: this is the only test of its process.
    unsafe { std::env::set_var("KERNWRIGHT_CACHE_DIR", cache.path()) };
    for (caps, native) in [(profiles::b200(), "tcgen05paired"), (profiles::rtx5090(), "fp4streamed")] {
        let state = || (served(&caps), qr_may_use_tcgen05(&caps));
        let record =
            |verdict| Trial::all(&caps).iter().for_each(|trial| trial.proof(&caps).record(verdict).unwrap());
        assert_eq!(state(), ("streamed".into(), false));
        record(Ok(()));
        assert_eq!(state(), (native.into(), native.starts_with("tcgen05")));

        // A trial that fails locks only its own kind of instruction.
        for other in Trial::all(&caps).iter().filter(|trial| trial.to_string().ends_with("nvfp4")) {
            other.proof(&caps).record(Err("it was wrong")).unwrap();
        }
        assert_eq!(served(&caps), native);

        let mut updated = caps.clone();
        updated.identity.compiler = "another NVRTC".into();
        assert_eq!(served(&updated), "streamed");

        record(Err("it hung"));
        assert_eq!(state(), ("streamed".into(), false));
    }
}
