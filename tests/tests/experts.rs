//! Experts and the tuner: what is chosen and why, and that every candidate serves every size.

use gpu_core::{Backend, ElementType, Error, profiles};
use kernwright_conformance::Collector;
use kernwright_mxfp4::experts::{Epilogue, Grouped, GroupedProblem, Layer, LayerProblem, SwiGlu, Tuning};
use kernwright_mxfp4::{Activations, Format, Layout, Options};
use kernwright_tests::model::Model;
use kernwright_tests::present;
use kernwright_tuning::{Control, Mode, Origin, Tunable, Tuner};
use kernwright_wgpu::Wgpu;

fn stack(experts: usize, n: usize, k: usize) -> Format {
    Format::new(n, k, Layout::Prepacked).unwrap().with_experts(experts).unwrap()
}

fn gpt_oss(tokens: usize) -> LayerProblem {
    LayerProblem::new(tokens, 4, stack(32, 5760, 2880), stack(32, 2880, 2880))
}

fn with_mode(mode: Mode) -> Options {
    Options::default().with_tuner(Tuner::new(mode, None))
}

#[test]
fn the_first_guess_follows_the_rows_of_an_average_expert() {
    let kernels = |caps, tokens: [usize; 6]| {
        let layer =
            Layer::prepare_with(&Collector::new(caps), gpt_oss(600), &with_mode(Mode::Frozen)).unwrap();
        assert_eq!([600, 601].map(|tokens| layer.origin(tokens)), [Some(Origin::Heuristic), None]);
        tokens
            .map(|tokens| layer.candidate(tokens).unwrap().to_string().split("-n").next().unwrap().to_owned())
    };
    let on_hopper = ["gemv", "fused-m8", "fused-m8", "wgmma-m64", "wgmma-m64", "wgmma-m176"];
    assert_eq!(kernels(profiles::h100(), [3, 4, 23, 24, 487, 488]), on_hopper);
    let on_ampere = ["gemv", "fused-m8", "streamed-m16", "streamed-m32", "streamed-m32", "streamed-m64"];
    assert_eq!(kernels(profiles::a100(), [3, 39, 87, 88, 199, 200]), on_ampere);
}

#[test]
fn pins_and_require_hit_are_obeyed() {
    let (device, grouped) = (Collector::new(profiles::h100()), GroupedProblem::new(100, stack(8, 64, 64)));
    let refusals = [
        (with_mode(Mode::Off).with_candidate("nonsense"), "no candidate"),
        (with_mode(Mode::RequireHit), "require-hit"),
    ];
    for (options, cause) in refusals {
        let layer = Layer::prepare_with(&device, gpt_oss(9), &options).err();
        for error in [layer, Grouped::prepare_with(&device, grouped, &options).err()] {
            assert!(matches!(&error, Some(Error::InvalidArgument(why)) if why.contains(cause)), "{error:?}");
        }
    }
    let pinned =
        Grouped::prepare_with(&device, grouped, &with_mode(Mode::RequireHit).with_candidate("portable"))
            .unwrap();
    assert_eq!(
        (pinned.candidate(7).unwrap().to_string(), pinned.origin(7)),
        ("portable".into(), Some(Origin::Pin))
    );
}

#[test]
fn a_reproducible_layer_has_one_candidate_whatever_its_size() {
    let (device, options) =
        (Collector::new(profiles::h100()), with_mode(Mode::RequireHit).with_reproducible(true));
    let [small, large] =
        [1, 5000].map(|tokens| Layer::prepare_with(&device, gpt_oss(tokens), &options).unwrap());
    assert_eq!([large.candidate(1), large.candidate(5000)], [small.candidate(1); 2]);
}

#[test]
fn what_was_tuned_is_found_by_every_smaller_size() {
    let Some(gpu) = present("experts' tuning on wgpu", Wgpu::open(0)) else { return };
    let (tuner, problem) =
        (Tuner::new(Mode::RequireHit, None), LayerProblem::new(3, 2, stack(3, 64, 32), stack(3, 32, 32)));
    for tuning in Tuning::layer(&problem) {
        tuner.tune(&gpu, &tuning, Control::default()).unwrap();
    }
    let layer = Layer::prepare_with(&gpu, problem, &Options::default().with_tuner(tuner)).unwrap();
    assert_eq!([0, 1, 2, 3].map(|tokens| layer.origin(tokens)), [Some(Origin::Cache); 4]);
}

/// The conformance suite runs each first guess, but the tuner may pick any candidate for any size.
#[test]
fn every_candidate_is_right_far_from_its_own_sizes() {
    fn try_all<B: Backend>(backend: &B, tuning: Tuning, expected: usize) {
        let (trial, listed) =
            (tuning.data(backend).unwrap(), Tunable::<B>::subject(&tuning, backend.capabilities()).shortlist);
        assert_eq!(listed.len(), expected);
        for candidate in listed {
            let is_right =
                tuning.check(backend, &tuning.prepare(backend, candidate).unwrap(), &trial).unwrap();
            assert!(is_right, "{} on {tuning:?}", Tuning::space().candidates()[candidate]);
        }
    }
    let mut caps = profiles::h100();
    caps.l2_bytes = 0;
    let Some(model) = present("experts' candidates (software model)", Model::new(caps)) else { return };
    // The others are unproven, are for wgpu, or have other activations.
    let is_left_out = |name: &&String| {
        ["mfma", "fp4", "fp8", "tcgen05", "cooperative"].iter().any(|start| name.starts_with(start))
    };
    let all = Tuning::space().candidates().iter().filter(|name| !is_left_out(name)).count();
    let mut layer = LayerProblem::new(1, 2, stack(2, 128, 160), stack(2, 160, 64));
    (layer.ids, layer.activations) = (ElementType::I64, Activations::Bf16);
    try_all(&model, Tuning::layer(&layer)[0], all);
    let gated = Epilogue::new(ElementType::Bf16).with_swiglu(SwiGlu::default());
    let grouped = GroupedProblem::new(150, stack(2, 70, 160)).with_epilogue(gated);
    try_all(&model, *Tuning::grouped(&grouped).last().unwrap(), all - 1);
}
