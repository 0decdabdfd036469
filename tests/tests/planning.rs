//! What plans promise, on the profiles of devices that need not be present.

use std::collections::BTreeSet;

use gpu_core::{Capabilities, MatrixUnit, Plan, profiles};
use kernwright_conformance::Collector;
use kernwright_mxfp4::Activations::{Bf16, F16, Fp8};
use kernwright_mxfp4::experts::{Layer, LayerProblem};
use kernwright_mxfp4::{self as mxfp4, Activations, Format, Layout};
use kernwright_qr::{self as qr, Shape};
use kernwright_tests::generations::every_device;
use kernwright_tests::inventory::{RANKING, kernels};
use kernwright_tuning::{Mode, Trust, Tuner};

const QR_SHAPES: &[[usize; 3]] = &[
    [20, 32, 32],
    [40, 176, 176],
    [640, 512, 512],
    [60, 1024, 1024],
    [2, 4096, 4096],
    [1_500_000, 20, 20],
    [100_000, 33, 33],
    [3, 100, 5000],
    [1, 500_000, 37],
    [5, 100_000, 4],
];

const MATMUL_SHAPES: &[[usize; 3]] = &[
    [4, 2880, 512],
    [16, 2112, 7168],
    [256, 3072, 1536],
    [1, 28672, 8192],
    [8192, 8192, 8192],
    [3_000_001, 512, 32],
];

/// N and K of some layers of Llama 3 and Qwen.
const DENSE_LAYERS: [[usize; 2]; 7] =
    [[6144, 4096], [28672, 4096], [4096, 14336], [10240, 8192], [1280, 8192], [3584, 18944], [5120, 8192]];
const QR_RANKING: [[usize; 2]; 7] =
    [[20, 32], [40, 176], [40, 352], [640, 512], [60, 1024], [8, 2048], [2, 4096]];

/// Experts, choices, and the hidden and intermediate sizes: gpt-oss-120b, and two of GPU MODE's moe-mxfp4 contest.
const LAYERS_OF_EXPERTS: [[usize; 4]; 3] = [[128, 4, 2880, 2880], [257, 9, 7168, 256], [33, 9, 7168, 2048]];

fn qr_plans(shape: Shape, caps: &Capabilities) -> Vec<(qr::Candidate, Plan)> {
    let problem = qr::Problem::new(shape);
    let plan = |candidate| {
        (candidate, qr::plan(&problem, caps, candidate).unwrap_or_else(|error| panic!("{shape}: {error}")))
    };
    qr::candidates(&problem, qr::Accuracy::Fast, caps).into_iter().map(plan).collect()
}

/// The first guesses of one of the [`LAYERS_OF_EXPERTS`], for each number of `tokens`.
fn expert_guesses(
    [experts, top_k, hidden, inner]: [usize; 4],
    caps: Capabilities,
    trust: Trust,
    activations: Activations,
    tokens: [usize; 4],
) -> [String; 4] {
    let [up, down] = [[2 * inner, hidden], [hidden, inner]]
        .map(|[n, k]| Format::new(n, k, Layout::Prepacked).unwrap().with_experts(experts).unwrap());
    let mut problem = LayerProblem::new(4096, top_k, up, down);
    problem.activations = activations;
    let options = mxfp4::Options::default().with_tuner(Tuner::new(Mode::Off, None).with_trust(trust));
    let layer = Layer::prepare_with(&Collector::new(caps), problem, &options).unwrap();
    tokens.map(|tokens| layer.candidate(tokens).unwrap().to_string())
}

#[test]
fn every_qr_candidate_has_a_valid_plan_within_the_scratch_budget() {
    for (caps, &shape) in
        every_device().iter().flat_map(|caps| QR_SHAPES.iter().map(move |shape| (caps, shape)))
    {
        let shape = Shape::from(shape);
        for (candidate, plan) in qr_plans(shape, caps) {
            assert_eq!(plan.check(caps), Ok(()));
            assert!(plan.slots[3].bytes <= 6 * shape.len() as u64 + (16 << 20), "{shape} by {candidate}");
        }
    }
}

#[test]
fn a_smaller_batch_needs_no_other_kernel_or_team_and_no_more_scratch() {
    for (caps, &shape) in
        every_device().iter().flat_map(|caps| QR_SHAPES.iter().map(move |shape| (caps, shape)))
    {
        let shape = Shape::from(shape);
        for (candidate, whole) in qr_plans(shape, caps) {
            for batch in [1, shape.batch.div_ceil(3)] {
                let part = qr::plan(&qr::Problem::new(Shape { batch, ..shape }), caps, candidate).unwrap();
                assert!(part.kernels.iter().all(|kernel| whole.kernels.contains(kernel)));
                assert!(part.slots[3].bytes <= whole.slots[3].bytes);
                // Another team would add in another order, and give a reproducible run other bits.
                let teams =
                    |plan: &Plan| plan.launches.iter().map(|launch| launch.team).collect::<BTreeSet<_>>();
                assert!(teams(&part).is_subset(&teams(&whole)), "{shape} by {candidate}");
            }
        }
    }
}

#[test]
fn every_matmul_candidate_has_a_valid_plan() {
    for (caps, &[m, n, k]) in
        every_device().iter().flat_map(|caps| MATMUL_SHAPES.iter().map(move |shape| (caps, shape)))
    {
        let problem = mxfp4::Problem::new(m..=m, Format::new(n, k, Layout::Prepacked).unwrap());
        let candidates = mxfp4::candidates(&problem, m, caps);
        assert_eq!(candidates[0].to_string() != "portable", !caps.matrix_units.is_empty());
        for candidate in candidates {
            assert_eq!(mxfp4::plan(&problem, m, caps, candidate).and_then(|plan| plan.check(caps)), Ok(()));
        }
    }
}

#[test]
fn every_operation_plans_on_every_nvidia_and_amd_device() {
    for caps in every_device().iter().filter(|caps| caps.features.dynamic_shared) {
        let entries = kernels(caps).unwrap_or_else(|error| panic!("{}: {error}", caps.identity.name));
        let greedy = entries.iter().find(|entry| entry.shared_bytes > caps.limits.shared_bytes);
        assert_eq!(greedy.map(|entry| &entry.kernel), None, "{}", caps.identity.name);
    }
}

#[test]
fn rows_low_in_a_rung_get_tiles_that_suit_them_whatever_range_they_are_prepared_in() {
    let caps = profiles::h100();
    for ([m, n, k], activations) in
        [([1031, 6080, 2208], Bf16), ([647, 2112, 3680], Bf16), ([409, 1216, 11872], Fp8)]
    {
        let weights = Format::new(n, k, Layout::Prepacked).unwrap();
        let problem = |rows| mxfp4::Problem::new(rows, weights).with_activations(activations);
        let prepare = |rows| {
            mxfp4::Matmul::prepare(&Collector::new(caps.clone()), problem(rows), &Default::default()).unwrap()
        };
        let time = |candidate: mxfp4::Candidate| {
            let place = mxfp4::Tuning::space().find(&candidate.to_string()).unwrap();
            mxfp4::estimate(&problem(m..=m), m, &caps, place, mxfp4::Rates::of(&caps)).unwrap()
        };
        let (range, best) = (prepare(m - 100..=m + 300), mxfp4::candidates(&problem(m..=m), m, &caps)[0]);
        assert!(time(range.candidate(m).unwrap()) <= 1.08 * time(best), "{m} x {n} x {k}");
        for m in (m - 100..=m + 300).step_by(23) {
            assert_eq!(prepare(m..=m).candidate(m), range.candidate(m));
        }
    }
}

#[test]
fn a_range_of_rows_shares_a_few_kernels_and_prepacking_costs_little() {
    for [n, k] in [[2880, 2880], [5760, 2880], [28672, 8192]] {
        let (device, weights) =
            (Collector::new(profiles::h100()), Format::new(n, k, Layout::Prepacked).unwrap());
        let matmul =
            mxfp4::Matmul::prepare(&device, mxfp4::Problem::new(1..=512, weights), &Default::default())
                .unwrap();
        let prepared = device.kernels();
        assert!(prepared.len() <= 16, "{prepared:?}");
        for m in 1..=512 {
            let plan =
                mxfp4::plan(matmul.problem(), m, &profiles::h100(), matmul.candidate(m).unwrap()).unwrap();
            assert!(plan.kernels.iter().all(|kernel| prepared.contains(kernel)));
            assert!(plan.slots.last().unwrap().bytes <= matmul.scratch_bytes());
        }
        assert!(100 * (weights.codes_bytes() + weights.scales_bytes()) <= 105 * (n * k / 32 * 17));
    }
}

#[test]
fn only_hopper_is_offered_wgmma() {
    let problem = mxfp4::Problem::new(4096..=4096, Format::new(4096, 4096, Layout::Prepacked).unwrap());
    for caps in every_device() {
        let plans = mxfp4::candidates(&problem, 4096, &caps)
            .into_iter()
            .map(|way| mxfp4::plan(&problem, 4096, &caps, way));
        let offered =
            plans.flat_map(|plan| plan.unwrap().kernels).any(|kernel| kernel.entry() == "mxfp4_pipelined");
        assert_eq!(offered, caps.identity.architecture == "sm_90a");
    }
}

#[test]
fn the_mi355x_gets_native_kernels_on_aiters_layout_and_a_candidate_that_fills_it() {
    let caps = profiles::mi355x();
    for [m, n, k] in RANKING {
        let problem = mxfp4::Problem::new(m..=m, Format::new(n, k, Layout::AiterShuffled).unwrap());
        let native_blocks = |way| {
            let plan = mxfp4::plan(&problem, m, &caps, way).unwrap();
            let native = plan.launches.iter().find(|one| plan.kernels[one.kernel].entry() == "mxfp4_native");
            native.map_or(0, |launch| launch.grid.iter().product())
        };
        let blocks: Vec<u32> = mxfp4::candidates(&problem, m, &caps).into_iter().map(native_blocks).collect();
        assert!(blocks[0] > 0 && blocks.iter().any(|&blocks| blocks >= 256), "{m}x{n}x{k}: {blocks:?}");
    }
}

#[test]
fn experts_take_amds_matrix_cores_in_every_mode_once_those_are_trusted() {
    use MatrixUnit::{Mfma, ScaledMfma, ScaledMfmaFp8};

    let w4a4 = Activations::default();
    for layer in LAYERS_OF_EXPERTS {
        let expect = |caps, trust, activations, start: &str| {
            let names = expert_guesses(layer, caps, trust, activations, [1, 16, 512, 4096]);
            assert!(names.iter().all(|name| name.starts_with(start)), "{activations:?}: {names:?}");
            assert_eq!(names[0] == names[3], start == "portable", "{names:?}");
            names
        };
        for activations in [Bf16, F16, Fp8, w4a4] {
            expect(profiles::mi355x(), Trust::Only(Mfma), activations, "mfma-");
            expect(profiles::mi300x(), Trust::Only(Mfma), activations, "mfma-");
        }
        let [fewest, .., most] = expect(profiles::mi355x(), Trust::Only(ScaledMfma), w4a4, "fp4");
        assert!(fewest.starts_with("fp4-") && most.starts_with("fp4staged-"), "{fewest}, {most}");
        expect(profiles::mi355x(), Trust::Only(ScaledMfmaFp8), Fp8, "fp8staged-");
        expect(profiles::mi355x(), Trust::Nothing, w4a4, "portable");
    }
}

#[test]
fn no_layer_is_left_to_a_portable_kernel_and_a_b200_takes_tcgen05_for_large_ones() {
    let rankings = RANKING.map(|[m, n, k]| ([n, k], vec![m]));
    let layers = DENSE_LAYERS.map(|size| (size, vec![1, 16, 64, 128, 512, 2048]));
    for ([n, k], counts) in rankings.into_iter().chain(layers) {
        for (activations, m) in [Bf16, Fp8, Default::default()]
            .into_iter()
            .flat_map(|mode| counts.iter().map(move |&m| (mode, m)))
        {
            let problem = mxfp4::Problem::new(m..=m, Format::new(n, k, Layout::Prepacked).unwrap())
                .with_activations(activations);
            let [b200, mi355x] = [profiles::b200(), profiles::mi355x()]
                .map(|caps| mxfp4::candidates(&problem, m, &caps)[0].to_string());
            assert!(b200 != "portable" && mi355x != "portable", "{problem:?}");
            assert!(m < 512 || b200.starts_with("tcgen05"), "{problem:?}: {b200}");
        }
    }
}

#[test]
fn busy_experts_take_blackwells_own_instructions() {
    use MatrixUnit::{BlockScaledMma, Tcgen05, Tcgen05Bf16};

    let w4a4 = Activations::default();
    for layer in LAYERS_OF_EXPERTS {
        for (caps, unit, activations, native) in [
            (profiles::b200(), Tcgen05Bf16, Bf16, "tcgen05bf16"),
            (profiles::b200(), Tcgen05Bf16, Fp8, "tcgen05bf16"),
            (profiles::b200(), Tcgen05, w4a4, "tcgen05paired"),
            (profiles::rtx5090(), BlockScaledMma, w4a4, "fp4"),
        ] {
            let names = expert_guesses(layer, caps, Trust::Only(unit), activations, [1, 16, 1024, 4096]);
            assert!(names[2..].iter().all(|name| name.starts_with(native)), "{names:?}");
            assert!(names.iter().all(|name| !name.starts_with("portable")), "{names:?}");
        }
    }
}

#[test]
fn qr_takes_matrix_cores_on_both_cards_and_tcgen05_where_updates_outweigh_panels() {
    let first =
        |problem: qr::Problem, caps| qr::candidates(&problem, qr::Accuracy::Full, &caps)[0].to_string();
    for [batch, n] in QR_RANKING {
        let problem = qr::Problem::new([batch, n, n]);
        assert!(["left", "ahead"].iter().any(|strips| first(problem, profiles::b200()).starts_with(strips)));
        for element in [gpu_core::ElementType::F32, gpu_core::ElementType::F64] {
            assert!(first(problem.with_element(element), profiles::mi355x()).starts_with("mfma"), "{n}");
        }
    }
    for shape in [[1, 12_800, 12_800], [1, 32_768, 16_384], [1, 262_144, 4096]] {
        assert_eq!(first(qr::Problem::new(shape), profiles::b200()), "tcgen05-blocked-1");
    }
}

#[test]
fn blackwell_multiplies_nvfp4_by_nvfp4_in_fp4() {
    let weights = Format::of(mxfp4::Encoding::Nvfp4, 4096, 4096, Layout::Prepacked).unwrap();
    let problem = mxfp4::Problem::new(512..=512, weights)
        .with_activations(mxfp4::Activations::Nvfp4(Default::default()));
    for (caps, native) in [(profiles::b200(), "tcgen05paired-"), (profiles::rtx5090(), "fp4streamed-")] {
        let first = mxfp4::candidates(&problem, 512, &caps)[0].to_string();
        assert!(first.starts_with(native), "{first}");
    }
}

#[test]
fn blackwell_gets_its_own_instructions_on_every_ranking_shape_and_never_wgmma() {
    for (caps, native) in [(profiles::b200(), "mxfp4_tcgen05"), (profiles::rtx5090(), "FP4=1")] {
        let mut plans = Vec::new();
        for [m, n, k] in RANKING {
            let problem = mxfp4::Problem::new(m..=m, Format::new(n, k, Layout::Prepacked).unwrap());
            let first = plans.len();
            plans.extend(
                mxfp4::candidates(&problem, m, &caps)
                    .into_iter()
                    .map(|way| mxfp4::plan(&problem, m, &caps, way).unwrap()),
            );
            assert!(
                plans[first..]
                    .iter()
                    .flat_map(|plan| &plan.kernels)
                    .any(|kernel| kernel.to_string().contains(native))
            );
        }
        for [batch, n] in QR_RANKING {
            plans.extend(qr_plans(Shape::new(batch, n, n), &caps).into_iter().map(|(_, plan)| plan));
        }
        for plan in plans {
            assert_eq!(plan.check(&caps), Ok(()));
            assert!(plan.kernels.iter().all(|kernel| kernel.entry() != "mxfp4_pipelined"));
        }
    }
}

#[test]
fn lesser_products_are_never_offered_for_full_or_in_place() {
    let (problem, caps) = (qr::Problem::new([64, 2048, 2048]), profiles::mi355x());
    let offers = |problem, accuracy| {
        qr::candidates(&problem, accuracy, &caps)
            .iter()
            .any(|way| !way.fits(&problem, qr::Accuracy::Full, &caps))
    };
    assert!(offers(problem, qr::Accuracy::Fast));
    assert!(!offers(problem, qr::Accuracy::Full) && !offers(problem.in_place(), qr::Accuracy::Fast));
    let split = qr::Options::default().with_candidate(qr::candidates(&problem, qr::Accuracy::Fast, &caps)[0]);
    assert!(qr::Geqrf::prepare(&Collector::new(caps), problem, &split).is_err());
}

#[test]
fn strips_have_tails_beyond_the_documented_heights() {
    for (caps, rows) in [
        (profiles::a100(), 108 * 896),
        (profiles::rtx5090(), 170 * 384),
        (profiles::h100(), 132 * 1024),
        (profiles::b200(), 148 * 1024),
    ] {
        let first = |rows| qr_plans(Shape::new(2, rows, 96), &caps)[0].0.to_string();
        assert!(["left", "ahead"].iter().any(|order| first(rows).starts_with(order)), "{}", first(rows));
        let has_tails = [rows, rows + 1, 1_000_000].map(|rows| first(rows).ends_with("-tailed"));
        assert_eq!(has_tails, [false, true, true], "{}", caps.identity.name);
        assert!(first(20_000_000).contains("blocked"), "{}", caps.identity.name);
    }
}

#[test]
fn a_matrix_may_fill_a_buffer_and_a_larger_one_is_refused_with_the_limit() {
    let mut caps = profiles::webgpu_minimum();
    let plan = |shape: [usize; 3], caps: &Capabilities| {
        let problem = qr::Problem::new(shape);
        qr::plan(&problem, caps, qr::candidates(&problem, qr::Accuracy::Full, caps)[0])
    };
    assert!(plan([1, 8192, 8192], &caps).is_ok() && plan([1, 1 << 26, 1], &caps).is_ok());
    let error = plan([1, 8193, 8192], &caps).unwrap_err();
    assert!(
        matches!(&error, gpu_core::Error::Unsupported(message) if message.contains("limit is 268435456")),
        "{error}"
    );
    // Its loops would be cut short in silence.
    caps.identity.software = true;
    assert!(matches!(plan([1, 1 << 26, 1], &caps), Err(gpu_core::Error::Unsupported(_))));
}

#[test]
fn a_routine_needs_room_for_one_matrix_in_each_buffer() {
    let mut caps = profiles::h100();
    caps.limits.buffer_bytes = 1 << 20;
    let check = |shape: [usize; 3]| qr::Routine::geqrf(shape).check_on(&caps);
    assert_eq!(check([1000, 256, 256]), Ok(()));
    assert!(
        matches!(check([1, 1024, 512]), Err(gpu_core::Error::Unsupported(why)) if why.contains("2097152"))
    );
    assert!(matches!(check([1, usize::MAX, 2]), Err(gpu_core::Error::InvalidArgument(_))));
}

/// A plan's launches are public fields, so safe code could send an unchecked kernel beyond its buffers.
#[test]
fn no_unchecked_kernel_is_handed_out() {
    let caps = profiles::webgpu_minimum();
    let device = Collector::new(caps.clone());
    let factoring = qr::Problem::new([2, 300, 70]);
    let product = mxfp4::Problem::new(8..=8, Format::new(64, 256, Layout::Plain).unwrap());
    let geqrf = qr::Geqrf::prepare(&device, factoring, &qr::Options::default()).unwrap();
    let matmul = mxfp4::Matmul::prepare(&device, product.clone(), &mxfp4::Options::default()).unwrap();
    let mut plans = device.plans();
    plans.push(qr::plan(&factoring, &caps, geqrf.candidate()).unwrap());
    plans.push(mxfp4::plan(&product, 8, &caps, matmul.candidate(8).unwrap()).unwrap());
    for kernel in plans.into_iter().flat_map(|plan| plan.kernels).chain(device.kernels()) {
        assert!(kernel.is_guarded(), "{kernel}");
    }
}
