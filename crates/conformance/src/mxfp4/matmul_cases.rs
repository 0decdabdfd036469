//! Cases for multiplication.

use std::cell::LazyCell;

use gpu_core::ElementType;
use half::{bf16, f16};
use kernwright_mxfp4::{Activations, Element, Format, Layout, Problem, ScaleRule};
use proptest::prelude::*;

use super::codec_cases::{arranged, every_value};
use super::operands::{Operands, Size};
use super::{fp8_cases, reference};
use crate::random::Random;
use crate::suite::{Checked, Grade, Suite, expect_same};
use crate::target::{Target, Way};

const W4A4: Activations = Activations::Mxfp4(ScaleRule::Even);

/// A case runs so many of the listed candidates, and the best of each kernel, unless all are wanted.
const BEST_GUESSES: usize = 3;

const QUICK: &[Size] = &[
    (0, 16, 64, Layout::Plain),
    (3, 0, 64, Layout::Plain),
    (3, 5, 0, Layout::Plain),
    (1, 1, 0, Layout::Plain),
    (1, 1, 32, Layout::Plain),
    (5, 37, 96, Layout::Plain),
    (3, 48, 320, Layout::AiterShuffled),
    (9, 131, 288, Layout::NvidiaTiled),
    (1, 70, 2880, Layout::Prepacked),
    (17, 33, 1056, Layout::Prepacked),
    (19, 136, 32, Layout::Prepacked),
    (131, 150, 416, Layout::Prepacked),
];

const LARGE: &[Size] = &[
    (4, 2880, 512, Layout::Prepacked),
    (16, 2112, 7168, Layout::Prepacked),
    (32, 4096, 512, Layout::Prepacked),
    (64, 7168, 2048, Layout::Prepacked),
    (256, 3072, 1536, Layout::Prepacked),
    (8, 2112, 7168, Layout::AiterShuffled),
    (256, 2880, 512, Layout::AiterShuffled),
    (7, 5759, 2880, Layout::Plain),
    (1001, 1003, 992, Layout::Prepacked),
    (2, 40, 200_000, Layout::Prepacked),
    (100_001, 17, 64, Layout::Prepacked),
];

/// Runs `check` on the product that each candidate gives.
fn each_way<T: Element + PartialEq>(
    suite: &mut Suite<'_>,
    target: &dyn Target,
    (name, activations): (&str, Activations),
    (m, n, k, layout): Size,
    operands: impl FnOnce() -> Operands<T>,
    check: impl Fn(&Operands<T>, &[T]) -> Checked,
) {
    let name = format!("mxfp4/matmul/{name}/{m}x{n}x{k}/{layout:?}");
    let problem = match Format::new(n, k, layout) {
        Ok(format) => Problem::new(m..=m, format).with_activations(activations),
        Err(error) => return suite.case(&name, || Err(error.into())),
    };
    let operands = LazyCell::new(operands);
    // Candidates often agree to the bit, and then need checking only once.
    let mut passed = Vec::new();
    let takes_all = suite.wants_every_candidate();
    for way in target.best_matmul_ways(&problem, &|rank, _| takes_all || rank < BEST_GUESSES) {
        suite.case(&format!("{name}/{}", way.name()), || {
            let c = operands.multiply(target, &problem, &way, m)?;
            if !passed.contains(&c) {
                check(&operands, &c)?;
                passed.push(c);
            }
            Ok(())
        });
    }
}

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    let mut accuracy = |name: &str, activations, size: Size, operands: &dyn Fn() -> Operands| {
        each_way(suite, target, (name, activations), size, operands, |operands, c| {
            operands.expect_right(size.0, activations, c)
        });
    };
    for &size in QUICK.iter().chain(large) {
        accuracy("shape", W4A4, size, &|| Operands::random(size, 0, 3, 1));
    }
    // These have more tiles than a small device has blocks for, along both sides, and a K that ends within a K-slice.
    let size = (420, 270, 288, Layout::Prepacked);
    accuracy("many tiles", W4A4, size, &|| Operands::random(size, 0, 3, 1));
    for size in [(600, 270, 160, Layout::Prepacked)].into_iter().chain(large.iter().copied().skip(7)) {
        accuracy("bf16 shape", Activations::Bf16, size, &|| Operands::random(size, 4, 1, 18));
    }
    let size = (10, 35, 352, Layout::Prepacked);
    accuracy("bf16 activations", Activations::Bf16, size, &|| Operands::random(size, 0, 3, 2));
    accuracy("small A", W4A4, size, &|| Operands::random(size, -115, 5, 3));
    accuracy("subnormal A", W4A4, size, &|| Operands::random(size, -124, 1, 12));
    accuracy("small weights", W4A4, size, &|| Operands::random(size, 118, 5, 4));
    accuracy("wide spread", W4A4, size, &|| Operands::random(size, 0, 40, 5));
    accuracy("not finite", W4A4, size, &|| {
        let mut operands = Operands::random(size, 0, 1, 6);
        (operands.a[352 + 40], operands.a[10 * 352 - 1]) = (bf16::NAN, bf16::NEG_INFINITY);
        (operands.scales[3 * 11], operands.scales[35 * 11 - 1]) = (255, 255);
        operands
    });

    accuracy("outliers", W4A4, (5, 20, 2880, Layout::Prepacked), &|| {
        let mut operands = Operands::random((5, 20, 2880, Layout::Prepacked), 0, 0, 7);
        operands.a.iter_mut().step_by(100).for_each(|x| *x *= bf16::from_f32(100.0));
        operands
    });
    // Row i spans i powers of two, and in the other operand only its least block is not zero.
    let graded = (40, 40, 576, Layout::Prepacked);
    for (name, activations) in [("graded A", W4A4), ("graded bf16", Activations::Bf16)] {
        accuracy(name, activations, graded, &|| {
            let mut operands = Operands::random(graded, 0, 0, 13);
            for (row, values) in operands.a.chunks_mut(576).enumerate() {
                values[544..].iter_mut().for_each(|x| *x *= bf16::from_f32((-(row as f32)).exp2()));
            }
            operands.codes.chunks_mut(288).for_each(|row| row[..272].fill(0));
            operands
        });
    }
    accuracy("graded weights", W4A4, graded, &|| {
        let mut operands = Operands::random(graded, 0, 0, 14);
        (0..).zip(operands.scales.chunks_mut(18)).for_each(|(row, scales)| scales[17] = 107 + row);
        operands.a.chunks_mut(576).for_each(|row| row[..544].fill(bf16::ZERO));
        operands
    });
    // Scale bytes 2 and 252, with products that stay normal.
    for (name, exponent) in [("least scale", 124), ("largest scale", -124)] {
        accuracy(name, Activations::Bf16, size, &|| Operands::random(size, exponent, 1, 8));
    }
    accuracy("zero blocks", W4A4, size, &|| {
        let mut operands = Operands::random(size, 0, 3, 9);
        operands.a[..352 + 32].fill(bf16::ZERO);
        operands
    });
    for size in [size].into_iter().chain(large.iter().copied().skip(7).take(2)) {
        let operands = || {
            // Small values are subnormal, and the weights' scales beyond f16's range.
            let mut operands = Operands::<f16>::random(size, -14, 3, 10);
            (operands.a[0], operands.a[size.2]) = (f16::INFINITY, f16::NAN);
            operands
        };
        each_way(suite, target, ("f16 activations", Activations::F16), size, operands, |operands, c| {
            operands.expect_right(size.0, Activations::F16, c)
        });
    }

    // Scales on both sides of the range that f16 holds, and scales within it but for a few.
    for (name, spread, far) in [("f16 at the edges", 10, 0), ("f16 with far blocks", 1, 30)] {
        let size = (70, 100, 1056, Layout::Prepacked);
        let operands = || {
            let mut operands = Operands::<f16>::random(size, 0, 2, 15);
            let mut random = Random::new(16, 0);
            operands
                .scales
                .iter_mut()
                .for_each(|scale| *scale = (119 + random.0.i32(-spread..=spread)) as u8);
            operands.scales.iter_mut().step_by(401).for_each(|scale| *scale -= far);
            operands
        };
        each_way(suite, target, (name, Activations::F16), size, operands, |operands, c| {
            operands.expect_right(size.0, Activations::F16, c)
        });
    }
    // Every code under every scale at which f16 holds it, and some beyond, by a large element of A and by a small one.
    let size @ (_, n, ..) = (2, 16 * 48, 32, Layout::Prepacked);
    let every_scale = || Operands {
        a: [16384.0, 1.0 / 64.0]
            .into_iter()
            .flat_map(|x| (0..32).map(move |k| f16::from_f32(if k == 5 { x } else { 0.0 })))
            .collect(),
        codes: (0..n).flat_map(|row| [(row % 16 * 0x11) as u8; 16]).collect(),
        scales: (0..n).map(|row| (90 + row / 16) as u8).collect(),
    };
    each_way(suite, target, ("every f16 scale", Activations::F16), size, every_scale, |operands, c| {
        operands.expect_right(size.0, Activations::F16, c)
    });

    let four_ways = (1, 256, 512, Layout::Prepacked);
    let sizes = [320, 1664, 2880].map(|k| (3, 16, k, Layout::AiterShuffled));
    for size in sizes.into_iter().chain([four_ways]) {
        let expected = vec![bf16::from_f32(size.2 as f32); size.0 * size.1];
        each_way(
            suite,
            target,
            ("ones", W4A4),
            size,
            || Operands::ones(size),
            |_, c| expect_same("C", c, &expected),
        );
    }
    for &rule in ScaleRule::ALL {
        let Ok(format) = Format::new(32, 32, Layout::Prepacked) else { continue };
        let problem = Problem::new(0..=2048, format).with_activations(Activations::Mxfp4(rule));
        for way in &target.matmul_kernels(&problem) {
            suite.case(&format!("mxfp4/matmul/quantises exactly/{rule}/{}", way.name()), || {
                quantises_exactly(target, rule, way)
            });
        }
    }
    with_bias::<bf16>(suite, target, W4A4, (9, 131, 1056, Layout::Prepacked));
    with_bias::<f16>(suite, target, Activations::F16, (70, 37, 96, Layout::Prepacked));
    with_bias::<bf16>(suite, target, Activations::Bf16, (3, 5, 0, Layout::Plain));
    with_bias::<bf16>(suite, target, Activations::Fp8, (150, 37, 96, Layout::Prepacked));
    fp8_cases::cases(suite, target, large);
    any_candidate(suite, target, W4A4, |_| true);
    // These kernels have other activations.
    any_candidate(suite, target, Activations::Bf16, |way| way.kernel().starts_with("direct"));
    any_candidate(suite, target, Activations::Fp8, |way| way.kernel().starts_with("fp8"));
    TALL_TILES.add::<bf16>(suite, target, Activations::Bf16, "direct-m304-n16x8-k1x1-r1");
    TALL_TILES.add::<f16>(suite, target, Activations::F16, "direct-m352-n16x4-k1x2-r1");
    TALL_TILES.add::<bf16>(suite, target, W4A4, "wgmmastreamk-m272-n16x8-k1x1-r1");
    TALL_TILES.add::<bf16>(suite, target, Activations::Fp8, "fp8-m288-n16x8-k1x1-r1");
    TALL_TILES.add::<bf16>(suite, target, Activations::Fp8, "fp8-m320-n16x4-k1x1-r1");
    RINGS.add::<bf16>(suite, target, W4A4, "wgmma-m128-n16x4-k2x1-r1");
    RINGS.add::<f16>(suite, target, Activations::F16, "direct-m32-n16x4-k4x3-r1");
    RINGS.add::<bf16>(suite, target, Activations::Fp8, "fp8-m256-n16x4-k2x1-r1");
    property(suite, target);
}

/// Cases for candidates that no small shape would pick.
struct Pinned {
    name: &'static str,
    sizes: [Size; 2],
}

/// For tiles of over 256 rows. The last ends in its first half, or in its second.
const TALL_TILES: Pinned = Pinned {
    name: "tall tiles",
    sizes: [(361, 24, 608, Layout::Prepacked), (225, 24, 352, Layout::Prepacked)],
};

/// For several rings of stages. Two rings go round more than once, equally or not, and of four some get no step.
const RINGS: Pinned =
    Pinned { name: "rings", sizes: [(37, 24, 1248, Layout::Prepacked), (37, 24, 1376, Layout::Prepacked)] };

impl Pinned {
    fn add<T: Element>(
        &self,
        suite: &mut Suite<'_>,
        target: &dyn Target,
        activations: Activations,
        candidate: &str,
    ) {
        for size @ (m, n, k, layout) in self.sizes {
            let Ok(format) = Format::new(n, k, layout) else { return };
            let problem = Problem::new(m..=m, format).with_activations(activations);
            for way in target.every_matmul_way(&problem).iter().filter(|way| way.name() == candidate) {
                suite.case(&format!("mxfp4/matmul/{}/{m}x{n}x{k}/{candidate}", self.name), || {
                    let mut operands = Operands::<T>::random(size, 0, 1, 19);
                    // The second step's scales are usual in neither bf16 nor f16.
                    operands.scales[5] = 129;
                    operands.expect_right(m, activations, &operands.multiply(target, &problem, way, m)?)
                });
            }
        }
    }
}

/// The best of each kernel, with a bias. That is checked as one more block of K, in which A is 1 and then zeros.
fn with_bias<T: Element>(
    suite: &mut Suite<'_>,
    target: &dyn Target,
    activations: Activations,
    (m, n, k, layout): Size,
) {
    let Ok(format) = Format::new(n, k, layout) else { return };
    let problem = Problem::new(m..=m, format).with_activations(activations).with_bias(true);
    for way in target.matmul_kernels(&problem) {
        suite.case(&format!("mxfp4/matmul/bias/{m}x{n}x{k}/{}", way.name()), || {
            let mut longer = Operands::<T>::random((m, n, k + 32, layout), 2, 1, 17);
            for row in longer.a.chunks_mut(k + 32) {
                (k..).zip(&mut row[k..]).for_each(|(at, x)| *x = T::nearest(f32::from(at == k)));
            }
            longer.scales.chunks_mut(k / 32 + 1).for_each(|row| row[k / 32] += 5);
            let values = reference::dequantize(&longer.codes, &longer.scales);
            let bias: Vec<_> = values.chunks(k + 32).map(|row| T::nearest(row[k] as f32)).collect();
            fn shorter<X: Copy>(rows: &[X], length: usize, block: usize) -> Vec<X> {
                rows.chunks(length + block).flat_map(|row| &row[..length]).copied().collect()
            }
            let weights = arranged(
                target,
                &shorter(&longer.codes, k / 2, 16),
                &shorter(&longer.scales, k / 32, 1),
                format,
            )?;
            let (a, way) = (shorter(&longer.a, k, 32), Way { skewed: true, ..way.clone() });
            let c = target.matmul(
                &problem,
                &way,
                m,
                bytemuck::cast_slice(&a),
                &weights,
                bytemuck::cast_slice(&bias),
            )?;
            longer.expect_right(m, activations, bytemuck::cast_slice(&c))
        });
    }
}

/// An even sample of each kernel's tilings, with K long enough to take a ring of stages round.
fn any_candidate(
    suite: &mut Suite<'_>,
    target: &dyn Target,
    activations: Activations,
    is_wanted: fn(&Way) -> bool,
) {
    let size @ (m, n, k, layout) = (11, 70, 32 * 141, Layout::Prepacked);
    let Ok(format) = Format::new(n, k, layout) else { return };
    let (problem, each) = (
        Problem::new(m..=m, format).with_activations(activations),
        if suite.wants(Grade::Large) { 16 } else { 4 },
    );
    let (mut ways, operands) =
        (target.every_matmul_way(&problem), LazyCell::new(|| Operands::<bf16>::random(size, 0, 3, 11)));
    ways.retain(is_wanted);
    ways.sort_by_key(Way::kernel);
    for tilings in ways.chunk_by(|a, b| a.kernel() == b.kernel()) {
        for way in tilings.iter().rev().step_by((tilings.len() / each) | 1) {
            suite.case(&format!("mxfp4/matmul/any candidate/{}", way.name()), || {
                operands.expect_right(m, activations, &operands.multiply(target, &problem, way, m)?)
            });
        }
    }
}

/// Times the identity, A comes back as its quantised values, whatever kernel rounds it.
fn quantises_exactly(target: &dyn Target, rule: ScaleRule, way: &Way) -> Checked {
    let all: Vec<bf16> = bytemuck::pod_collect_to_vec(&every_value(ElementType::Bf16));
    // Scale bytes 0 and 1 decode to subnormals, which a device may flush.
    let in_range = |block: &&[bf16]| {
        block.iter().all(|x| x.is_finite()) && block.iter().any(|x| x.to_f32().abs() > 1e-36)
    };
    let a = all.chunks(32).filter(in_range).collect::<Vec<_>>().concat();
    let (codes, scales) = reference::quantize(&a.iter().map(|x| x.to_f64()).collect::<Vec<_>>(), rule);
    let expected: Vec<_> = reference::dequantize(&codes, &scales).into_iter().map(bf16::from_f64).collect();
    let m = a.len() / 32;
    let problem = Problem::new(m..=m, Format::new(32, 32, Layout::Prepacked)?)
        .with_activations(Activations::Mxfp4(rule));
    expect_same("C", &Operands::by_identity(a).multiply(target, &problem, way, m)?, &expected)
}

fn property(suite: &mut Suite<'_>, target: &dyn Target) {
    // It is about W4A4, which some trials are not.
    let Ok(usual) = Format::new(64, 256, Layout::Prepacked) else { return };
    if target.matmul_ways(&Problem::new(64..=64, usual)).is_empty() {
        return;
    }
    let size =
        (1..70usize, 1..100usize, 1..20usize, prop::sample::select(&[Layout::Plain, Layout::Prepacked][..]));
    let data = (prop::sample::select(ScaleRule::ALL), -100..100i32, 0..12i32, any::<u64>());
    let strategy = (size, 0..40usize, data, prop::option::of(any::<prop::sample::Index>()), any::<bool>());
    suite.property(
        "mxfp4/matmul/property",
        strategy,
        |((m, n, blocks, layout), spare, data, way, skewed)| {
            let (rule, exponent, spread, seed) = data;
            let operands = Operands::<bf16>::random((m, n, 32 * blocks, layout), exponent, spread, seed);
            let problem = Problem::new(m / 2..=m + spare, Format::new(n, 32 * blocks, layout)?);
            let problem = problem.with_activations(Activations::Mxfp4(rule));
            let ways = target.matmul_ways(&problem);
            let candidate = way.and_then(|way| way.get(&ways).candidate.clone());
            operands.expect_right(
                m,
                problem.activations,
                &operands.multiply(target, &problem, &Way { candidate, skewed, ..Way::default() }, m)?,
            )
        },
    );
}
