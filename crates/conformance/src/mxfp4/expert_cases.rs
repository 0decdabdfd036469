//! Cases for grouped multiplications and routed layers.

use gpu_core::ElementType::{Bf16, F16, F32, I32, I64};
use kernwright_mxfp4::Layout::{self, AiterShuffled, NvidiaTiled, Plain, Prepacked};
use kernwright_mxfp4::experts::{Epilogue, GroupedProblem, LayerProblem, SwiGlu};
use kernwright_mxfp4::{Activations, Encoding, Format, ScaleRule, TensorScale};

use super::expert_checks::{grouped, layer};
use crate::suite::{Grade, Suite};
use crate::target::Target;

const W4A4: Activations = Activations::Mxfp4(ScaleRule::Even);
const W4A16: Activations = Activations::Bf16;

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    mxfp4_cases(suite, target);
    nvfp4_cases(suite, target);
}

/// One size for each kernel. Most have a K that is an odd multiple of 16.
fn nvfp4_cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let stack = |[experts, n, k]: [usize; 3], layout| {
        Format::of(Encoding::Nvfp4, n, k, layout)?.with_experts(experts)
    };
    let gated = Epilogue::new(Bf16).with_bias(Bf16).with_swiglu(SwiGlu::default());
    let given = Activations::Nvfp4(TensorScale::given(2e-3).unwrap_or_default());
    for (name, [rows, n, k], counts, layout, activations) in [
        ("few rows", [13, 70, 1072], &[0.0, 9.0, 1.0, 0.0, 3.0][..], Prepacked, W4A16),
        ("long rows", [5, 6, 8208], &[5.0, 0.0], Prepacked, W4A16),
        ("plain rows", [27, 134, 48], &[17.0, 0.0, 10.0], Plain, given),
        ("many f16 rows", [200, 300, 160], &[177.0, 23.0], Prepacked, Activations::F16),
    ] {
        suite.case(&format!("experts/nvfp4/grouped/{name}"), || {
            let problem = GroupedProblem::new(rows, stack([counts.len(), n, k], layout)?);
            grouped(target, problem.with_activations(activations).with_epilogue(gated), counts)
        });
    }
    let large = suite.wants(Grade::Large).then_some([[1, 4, 32, 2880, 2880], [300, 4, 8, 608, 544]]);
    let sizes = [[1, 4, 8, 400, 112], [9, 2, 3, 96, 64], [9, 2, 3, 80, 48]]
        .into_iter()
        .chain(large.into_iter().flatten());
    for (index, [tokens, top_k, experts, hidden, inner]) in sizes.enumerate() {
        let activations = if index == 2 { Activations::Nvfp4(TensorScale::MEASURED) } else { W4A16 };
        suite.case(&format!("experts/nvfp4/layer/{tokens}x{top_k} of {experts}x{hidden}x{inner}"), || {
            let [up, down] =
                [[experts, 2 * inner, hidden], [experts, hidden, inner]].map(|size| stack(size, Prepacked));
            let mut problem = LayerProblem::new(tokens, top_k, up?, down?);
            (problem.activations, problem.biases) = (activations, [Some(Bf16); 2]);
            layer(target, problem)
        });
    }
}

fn mxfp4_cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let stack = |[experts, n, k]: [usize; 3], layout| Format::new(n, k, layout)?.with_experts(experts);
    let (plain, gated) =
        (Epilogue::new(Bf16), Epilogue::new(Bf16).with_bias(Bf16).with_swiglu(SwiGlu::default()));
    let many: Vec<_> = (0..300).map(|expert| f64::from(expert % 7 / 5)).collect();
    // A name, the rows, N and K, the counts, the layout, and the rest.
    type Case<'a> = (&'a str, [usize; 3], &'a [f64], Layout, Activations, Epilogue);
    let cases: [Case<'_>; 26] = [
        ("no rows", [0, 6, 32], &[0.0, 0.0], Plain, W4A16, plain),
        ("no columns", [3, 0, 32], &[1.0, 2.0], Plain, W4A16, plain),
        ("only a bias", [3, 5, 0], &[1.0, 2.0], Prepacked, W4A16, plain.with_bias(F32)),
        ("few rows", [13, 70, 1056], &[0.0, 9.0, 1.0, 0.0, 3.0], Prepacked, W4A16, gated),
        ("some rows", [27, 131, 288], &[17.0, 0.0, 10.0], Prepacked, W4A4, Epilogue::new(F32).with_bias(F16)),
        (
            "more rows",
            [50, 134, 96],
            &[1.0, 33.0, 16.0],
            Prepacked,
            W4A16,
            Epilogue::new(F16).with_swiglu(SwiGlu { alpha: 1.0, limit: 3.0 }),
        ),
        ("one expert", [70, 259, 160], &[70.0], Prepacked, W4A16, plain.with_bias(F32)),
        (
            "every width",
            [776, 300, 160],
            &[193.0, 17.0, 0.0, 33.0, 1.0, 97.0, 129.0, 145.0, 161.0],
            Prepacked,
            W4A16,
            gated,
        ),
        (
            "every quantised width",
            [776, 300, 288],
            &[193.0, 17.0, 0.0, 33.0, 1.0, 97.0, 129.0, 145.0, 161.0],
            Prepacked,
            W4A4,
            gated,
        ),
        ("long rows", [9, 6, 8192], &[9.0, 0.0], Prepacked, W4A16, plain),
        ("some plain rows", [20, 6, 288], &[17.0, 3.0], Plain, W4A16, plain),
        ("more plain rows", [40, 6, 288], &[33.0, 7.0], Plain, W4A16, gated),
        ("many plain rows", [70, 6, 288], &[65.0, 5.0], Plain, W4A16, plain),
        ("many experts", [86, 7, 32], &many, Plain, W4A16, plain),
        ("aiter", [7, 48, 320], &[3.0, 4.0], AiterShuffled, W4A16, gated),
        ("f16", [40, 34, 96], &[35.0, 5.0], NvidiaTiled, Activations::F16, gated),
        ("few f16 rows", [5, 70, 1056], &[4.0, 1.0], Prepacked, Activations::F16, gated),
        ("many f16 rows", [200, 300, 160], &[177.0, 23.0], Prepacked, Activations::F16, plain),
        ("counts fall short", [9, 5, 32], &[2.0, -4.0, 3.0], Plain, W4A16, plain),
        ("counts run over", [9, 5, 32], &[2.0, 1e12, 3.0], Plain, W4A16, plain),
        ("askew vectors", [71, 72, 32], &[71.0], Prepacked, W4A16, plain.with_bias(F32)),
        ("whole vectors", [70, 72, 32], &[70.0], Prepacked, W4A16, plain.with_bias(F32)),
        ("few fp8 rows", [45, 262, 160], &[0.0, 20.0, 1.0, 24.0, 0.0], Prepacked, Activations::Fp8, gated),
        (
            "some fp8 rows",
            [315, 197, 288],
            &[97.0, 3.0, 17.0, 0.0, 33.0, 70.0, 95.0],
            Prepacked,
            Activations::Fp8,
            Epilogue::new(F32).with_bias(F16),
        ),
        ("many fp8 rows", [515, 134, 160], &[190.0, 129.0, 100.0, 96.0], Prepacked, Activations::Fp8, gated),
        (
            "whole vectors of f32",
            [70, 72, 32],
            &[70.0],
            Prepacked,
            W4A16,
            Epilogue::new(F32).with_swiglu(SwiGlu::default()),
        ),
    ];
    for (index, (name, [rows, n, k], counts, layout, activations, epilogue)) in cases.into_iter().enumerate()
    {
        suite.case(&format!("experts/grouped/{name}/{activations:?}"), || {
            let mut problem = GroupedProblem::new(rows, stack([counts.len(), n, k], layout)?)
                .with_activations(activations)
                .with_epilogue(epilogue);
            problem.counts = [I32, I64][index % 2];
            grouped(target, problem, counts)
        });
    }
    // Tokens, choices, experts, and the hidden and intermediate sizes.
    let quick = [
        [0, 2, 3, 32, 32],
        [1, 4, 8, 160, 96],
        [9, 2, 3, 96, 64],
        [41, 3, 4, 64, 32],
        [20, 8, 130, 32, 32],
        [4, 2, 3, 64, 32],
        [70, 4, 2, 32, 224],
        [88, 4, 2, 96, 160],
        [3, 3, 24, 416, 544],
        [1, 11, 16, 32, 288],
        [1, 1, 1, 32, 32],
        [600, 2, 3, 32, 32],
        [9, 2, 1, 160, 64],
    ];
    let large =
        [[1, 4, 32, 2880, 2880], [16, 4, 32, 2880, 2880], [3000, 4, 16, 256, 160], [300, 4, 8, 608, 544]];
    let sizes = quick.into_iter().chain(suite.wants(Grade::Large).then_some(large).into_iter().flatten());
    for (index, [tokens, top_k, experts, hidden, inner]) in sizes.enumerate() {
        // In f16 and FP8, one size for each kernel is enough.
        let others = ([1, 2, 7].contains(&index) || index >= quick.len())
            .then_some([Activations::F16, Activations::Fp8]);
        for activations in [W4A16, W4A4].into_iter().chain(others.into_iter().flatten()) {
            suite.case(
                &format!("experts/layer/{tokens}x{top_k} of {experts}x{hidden}x{inner}/{activations:?}"),
                || {
                    let [up, down] = [[experts, 2 * inner, hidden], [experts, hidden, inner]]
                        .map(|size| stack(size, Prepacked));
                    let mut problem = LayerProblem::new(tokens, top_k, up?, down?);
                    (problem.activations, problem.ids) = (activations, [I32, I64][index % 2]);
                    (problem.gates, problem.output) =
                        ([F32, Bf16, F16][index % 3], [F16, Bf16, F32][index % 3]);
                    problem.biases = [[None, Some(F32)], [Some(Bf16); 2]][index % 2];
                    layer(target, problem)
                },
            );
        }
    }
}
