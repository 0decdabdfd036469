//! Checks a grouped multiplication or a routed layer against its exact result.

use bytemuck::cast_slice;
use gpu_core::ElementType::{self, Bf16, F16, F32, I64};
use kernwright_mxfp4::experts::{Epilogue, GroupedProblem, LayerProblem, SwiGlu};
use kernwright_mxfp4::{Activations, Encoding, Format, Layout, Matrix};
use rayon::prelude::*;

use super::measure::FP8_TOLERANCE;
use super::reference;
use crate::random::{Random, normal};
use crate::stack::Stack;
use crate::suite::{Checked, ensure};
use crate::target::Target;
use crate::values::{decode, encode};

/// Fewer would not repay a thread.
const COLUMNS_TOGETHER: usize = 64;

fn random(count: usize, element: ElementType, seed: u64) -> Vec<u8> {
    encode(&normal(count, seed).into_iter().map(f64::from).collect::<Vec<_>>(), element)
}

impl Stack {
    /// Random weights, whose sums are of a size that SwiGLU sometimes clamps.
    fn new(target: &dyn Target, format: Format, bias: Option<ElementType>, seed: u64) -> Checked<Self> {
        let (mut draw, plain) = (Random::new(seed, 0), format.with_layout(Layout::Plain)?);
        let typical = 127 - (format.columns().max(1).ilog2() / 2) as u8;
        let codes: Vec<_> = (0..plain.codes_bytes()).map(|_| draw.0.u8(..)).collect();
        // A few scales are such that the kernels apply them in two parts: too large in MXFP4, and negative in NVFP4.
        let scale = |index: usize| match (format.encoding(), index % 499 == 5) {
            (Encoding::Nvfp4, is_unusual) => draw.0.u8(..0x7f) | u8::from(is_unusual) << 7,
            (_, true) => 129,
            (_, false) => typical + draw.0.u8(..2),
        };
        let plain = Matrix::new(plain, codes, (0..plain.scales_bytes()).map(scale).collect::<Vec<_>>())?;
        let tensor_scale = |_| (1.0 + draw.0.f32()) * (f32::from(typical) - 134.0).exp2();
        let plain =
            plain.with_tensor_scales(&(0..format.tensor_scales()).map(tensor_scale).collect::<Vec<_>>())?;
        let bias = bias.map(|element| random(format.experts() * format.rows(), element, seed));
        Ok(Self { weights: target.convert(&plain, format.layout())?, plain, bias })
    }

    /// One row's exact result, and what the kernels' sums may be off by.
    fn project(
        &self,
        a: &[f64],
        expert: usize,
        activations: Activations,
        epilogue: Epilogue,
    ) -> Vec<(f64, f64)> {
        let (n, k) = (self.plain.format().rows(), a.len());
        let a = reference::rounded(a, activations);
        let in_fp8 = if activations == Activations::Fp8 { FP8_TOLERANCE } else { 0.0 };
        let tolerance = (k as f64 + 1.0).sqrt() * f64::from(f32::EPSILON) + in_fp8;
        let sum = |column: usize| {
            let row = expert * n + column;
            let weights = reference::row_of(&self.plain, row);
            let bias =
                self.bias.as_ref().zip(epilogue.bias).map(|(bias, element)| {
                    decode(&bias[row * element.bytes()..][..element.bytes()], element)[0]
                });
            let terms = a.iter().zip(weights).map(|(a, w)| a * w).chain(bias);
            terms.fold((0.0, 0.0), |(sum, slack), term| (sum + term, slack + term.abs() * tolerance))
        };
        let Some(SwiGlu { alpha, limit }) = epilogue.swiglu else {
            return (0..n).into_par_iter().with_min_len(COLUMNS_TOGETHER).map(sum).collect();
        };
        let activate = |pair: usize| {
            let ((gate, first), (linear, second), limit) =
                (sum(2 * pair), sum(2 * pair + 1), f64::from(limit));
            let (u, v) = (gate.clamp(f64::MIN, limit), linear.clamp(-limit, limit) + 1.0);
            // The slope in u is below 1.1, and in v below |u|.
            (
                u / (1.0 + (-f64::from(alpha) * u).exp()) * v,
                1.1 * (first + 1e-6 * u.abs()) * (v.abs() + 1.0) + second * u.abs(),
            )
        };
        (0..n / 2).into_par_iter().with_min_len(COLUMNS_TOGETHER).map(activate).collect()
    }
}

fn expect_close(found: &[u8], element: ElementType, expected: &[(f64, f64)]) -> Checked {
    let found = decode(found, element);
    ensure!(found.len() == expected.len(), "there are {} outputs, not {}", found.len(), expected.len());
    let (rounding, least) = match element {
        Bf16 => (2f64.powi(-8), 0.0),
        F16 => (2f64.powi(-11), 2f64.powi(-25)),
        _ => (2f64.powi(-24), 0.0),
    };
    for (at, (&found, &(exact, slack))) in found.iter().zip(expected).enumerate() {
        let is_close = (found - exact).abs() <= rounding * exact.abs().max(found.abs()) + least + slack;
        ensure!(
            if exact.is_nan() { found.is_nan() } else { is_close },
            "output {at} is {found}, not {exact}"
        );
    }
    Ok(())
}

/// Checks `problem` on random data, in which each expert is given so many rows.
pub(super) fn grouped(target: &dyn Target, problem: GroupedProblem, counts: &[f64]) -> Checked {
    let (GroupedProblem { rows, weights, activations, epilogue, .. }, element) =
        (problem, problem.activations.element());
    let (stack, k) = (Stack::new(target, weights, epilogue.bias, 1)?, weights.columns());
    let (mut a, mut bound) = (decode(&random(rows * k, element, 2), element), activations);
    // W4A8's bound is loose. FP8 tensor cores hold sums of small integers exactly, so these must meet that of W4A16.
    if activations == Activations::Fp8 {
        let row_scale = |at: usize| f64::from((at / k % 5) as u8).exp2() / 4.0;
        a.iter_mut().enumerate().for_each(|(at, x)| *x = x.round().clamp(-2.0, 2.0) * row_scale(at));
        bound = Activations::Bf16;
    }
    a.iter_mut().skip(2 * k + 1).take(1).for_each(|x| *x = f64::NAN);
    let c = target.grouped(&problem, &encode(&a, element), &encode(counts, problem.counts), &stack)?;
    let mut experts =
        counts.iter().enumerate().flat_map(|(expert, &count)| std::iter::repeat_n(expert, count as usize));
    let row = |row: usize| match experts.next() {
        Some(expert) => stack.project(&a[row * k..][..k], expert, bound, epilogue),
        None => vec![(0.0, 0.0); epilogue.columns(weights)],
    };
    expect_close(&c, epilogue.output, &(0..rows).flat_map(row).collect::<Vec<_>>())
}

/// Checks `problem` on random data.
///
/// The hidden values are taken from the target's own grouped multiplication of the same rows, which is checked
/// too. Otherwise a tie in their rounding would have to be allowed for.
pub(super) fn layer(target: &dyn Target, problem: LayerProblem) -> Checked {
    let (LayerProblem { tokens, top_k, up, down, activations, biases, .. }, element) =
        (problem, problem.activations.element());
    let (stacks, k, experts) = (
        [Stack::new(target, up, biases[0], 3)?, Stack::new(target, down, biases[1], 4)?],
        up.columns(),
        up.experts(),
    );
    let (x, gates, mut draw) =
        (random(tokens * k, element, 5), random(tokens * top_k, problem.gates, 6), Random::new(7, 0));
    // Expert 1 is never chosen, and some ids name no expert.
    let strangers = [-1.0, experts as f64, if problem.ids == I64 { 2f64.powi(32) } else { -9.0 }];
    let id = |row: usize| {
        Some(draw.0.usize(..experts)).filter(|&id| id != 1).map_or(strangers[row % 3], |id| id as f64)
    };
    let ids: Vec<_> = (0..tokens * top_k).map(id).collect();
    let y = target.layer(&problem, [&x, &encode(&ids, problem.ids), &gates], &stacks)?;

    let mut order: Vec<_> = (0..ids.len()).filter(|&row| (0.0..experts as f64).contains(&ids[row])).collect();
    order.sort_by_key(|&row| ids[row] as usize);
    let counts: Vec<_> =
        (0..experts).map(|expert| ids.iter().filter(|&&id| id == expert as f64).count() as i32).collect();
    let mut gathered: Vec<u8> =
        order.iter().flat_map(|row| &x[row / top_k * 2 * k..][..2 * k]).copied().collect();
    gathered.resize(ids.len() * 2 * k, 0);
    let first = Epilogue::new(element).with_bias(biases[0]).with_swiglu(problem.swiglu);
    let alone = GroupedProblem::new(ids.len(), up).with_activations(activations).with_epilogue(first);
    let hidden = target.grouped(&alone, &gathered, cast_slice(&counts), &stacks[0])?;
    let (gates, mut expected) = (decode(&gates, problem.gates), vec![(0.0, 0.0); tokens * down.rows()]);
    for (place, &row) in order.iter().enumerate() {
        let (expert, hidden) = (ids[row] as usize, &hidden[place * up.rows()..][..up.rows()]);
        expect_close(
            hidden,
            element,
            &stacks[0].project(
                &decode(&gathered[place * 2 * k..][..2 * k], element),
                expert,
                activations,
                first,
            ),
        )?;
        let parts = stacks[1].project(
            &decode(hidden, element),
            expert,
            activations,
            Epilogue::new(F32).with_bias(biases[1]),
        );
        for (sum, (part, slack)) in expected[row / top_k * down.rows()..].iter_mut().zip(parts) {
            *sum = (sum.0 + gates[row] * part, sum.1 + gates[row].abs() * (slack + 1e-6 * part.abs()));
        }
    }
    expect_close(&y, problem.output, &expected)
}
