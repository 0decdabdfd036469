//! Cases for NVFP4's codec, which must match to the bit, and for its multiplication.

use std::cell::LazyCell;

use bytemuck::{cast_slice, pod_collect_to_vec};
use gpu_core::ElementType::{self, Bf16, F16, F32};
use half::{bf16, f16};
use kernwright_mxfp4::{
    Activations, Element, Encoding, Format, Layout, Matrix, Problem, Quantizer, ScaleRule, TensorScale,
};
use proptest::prelude::*;

use super::codec_cases::{TYPES, arranged, every_value, expect_matrix, expect_values, layouts};
use super::measure::against;
use super::nvfp4_reference::{self as nvfp4, in_f32};
use super::reference;
use crate::random::Random;
use crate::suite::{Checked, Grade, Outcome, Suite, ensure, expect_same};
use crate::target::{Target, Way};
use crate::values::{decode, encode};

const SPAN: usize = 16;
const W4A4: Activations = Activations::Nvfp4(TensorScale::MEASURED);

/// M, N and K.
type Size = [usize; 3];

fn plain(rows: usize, k: usize) -> Checked<Format> {
    Ok(Format::of(Encoding::Nvfp4, rows, k, Layout::Plain)?)
}

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    codec_cases(suite, target);
    matmul_cases(suite, target);
}

fn codec_cases(suite: &mut Suite<'_>, target: &dyn Target) {
    suite.case("nvfp4/quantize/as ModelOpt", || as_modelopt(target));
    for (element, given) in [(Bf16, None), (Bf16, Some(1.0)), (F16, Some(3.7e-3)), (F32, Some(1e-35))] {
        suite.case(&format!("nvfp4/quantize/every value/{element}/{given:?}"), || {
            expect_quantized(target, &every_value(element), element, 32, given)
        });
    }
    for [rows, k] in [[0, 48], [3, 0], [300, 16], [2, 4112]] {
        suite.case(&format!("nvfp4/quantize/zeros/{rows}x{k}"), || {
            let found = target.quantize(&vec![0; 2 * rows * k], Bf16, [rows, k], Encoding::Nvfp4.into())?;
            expect_same("tensor scales", found.tensor_scales(), &vec![2f32.powi(-117); rows])?;
            expect_matrix(&found, &vec![0; rows * k / 2], &vec![0x38; rows * k / SPAN])
        });
    }
    let strategy = (1..300usize, 1..6usize, prop::sample::select(&TYPES[..]), any::<u64>());
    suite.property("nvfp4/quantize/property", strategy, |(rows, spans, element, seed)| {
        let mut random = Random::new(seed, 0);
        let top = random.0.i32(if element == F16 { -14..13 } else { -140..125 });
        let units: Vec<_> = (0..rows * spans).map(|_| f64::from(top - random.0.i32(0..22)).exp2()).collect();
        let values: Vec<_> =
            (0..rows * spans * SPAN).map(|k| units[k / SPAN] * f64::from(random.normal())).collect();
        expect_quantized(target, &encode(&values, element), element, SPAN * spans, None)
    });
    let tensor_scales = [1.0, 7.3e-4, -3.3, 0.0, 1.1e-40, 2.9e36, f32::INFINITY, f32::NAN];
    for element in TYPES {
        suite.case(&format!("nvfp4/dequantize/every code and scale/{element}"), || {
            // Every scale, and one more so that K is an odd multiple of 16.
            let scales: Vec<u8> = (0..=255).chain([1]).collect();
            let codes = 0xfedc_ba98_7654_3210u64.to_le_bytes().repeat(scales.len());
            let row = |&tensor_scale: &f32| {
                nvfp4::dequantize(&codes, &scales, |scale| in_f32(scale * f64::from(tensor_scale)))
            };
            let expected: Vec<_> = tensor_scales.iter().flat_map(row).map(in_f32).collect();
            let (rows, k) = (tensor_scales.len(), SPAN * scales.len());
            let matrix = Matrix::new(plain(rows, k)?, codes.repeat(rows), scales.repeat(rows))?;
            expect_values(target, &matrix.with_tensor_scales(&tensor_scales)?, element, &expected)
        });
    }
    for shape in [[5, 0], [1, 16], [131, 176], [272, 2880]] {
        layouts(suite, target, Encoding::Nvfp4, shape);
    }
}

fn expect_quantized(
    target: &dyn Target,
    bytes: &[u8],
    element: ElementType,
    k: usize,
    given: Option<f32>,
) -> Checked {
    let (values, quantizer) =
        (decode(bytes, element), given.map_or(Ok(TensorScale::MEASURED), TensorScale::given)?);
    let (rows, tensor_scale) = (values.len() / k, given.unwrap_or_else(|| nvfp4::tensor_scale(&values)));
    let found = target.quantize(bytes, element, [rows, k], Quantizer::Nvfp4(quantizer))?;
    expect_same("tensor scales", found.tensor_scales(), &vec![tensor_scale; rows])?;
    let (codes, scales) = nvfp4::quantize(&values, tensor_scale);
    expect_matrix(&found, &codes, &scales)
}

fn as_modelopt(target: &dyn Target) -> Checked {
    let unreadable = |error: safetensors::SafeTensorError| Outcome::Failed(error.to_string());
    let file =
        safetensors::SafeTensors::deserialize(include_bytes!("../../data/modelopt_quantised.safetensors"));
    let file = file.map_err(unreadable)?;
    let tensor = |name| file.tensor(name).map_err(unreadable);
    let (input, values) = (tensor("input")?, tensor("values")?.data());
    let shape = [input.shape()[0], input.shape()[1]];
    let found = target.quantize(input.data(), Bf16, shape, Encoding::Nvfp4.into())?;
    expect_matrix(&found, tensor("codes")?.data(), tensor("scales")?.data())?;
    expect_same("the tensor scale", cast_slice(&found.tensor_scales()[..1]), tensor("tensor_scale")?.data())?;
    // As numbers, since ModelOpt drops the sign of a zero.
    let decoded = decode(&target.dequantize(&found, F32)?[..values.len()], F32);
    expect_same("the first values", &decoded, &decode(values, F32))?;
    // The reference must agree with ModelOpt too, or the other cases prove less.
    expect_quantized(target, input.data(), Bf16, shape[1], None)
}

/// Row-major A, plain weights and a bias.
struct Operands<T> {
    a: Vec<T>,
    codes: Vec<u8>,
    scales: Vec<u8>,
    tensor_scales: Vec<f32>,
    bias: Vec<T>,
}

impl<T: Element> Operands<T> {
    /// Each row of the weights has a tensor scale of its own, and any scales that are neither negative nor NaN. In every
    /// fourth row they are all zero or subnormal.
    fn random([m, n, k]: Size, seed: u64) -> Self {
        let mut random = Random::new(seed, 0);
        let units: Vec<_> = (0..m * k / SPAN).map(|_| (random.0.i32(-6..=2) as f32).exp2()).collect();
        let a = (0..m * k).map(|at| T::nearest(units[at / SPAN] * random.normal())).collect();
        let codes = (0..n * k / 2).map(|_| random.0.u8(..)).collect();
        let end = |span: usize| if span / (k / SPAN) % 4 == 1 { 8 } else { 0x7f };
        let scales = (0..n * k / SPAN).map(|span| random.0.u8(..end(span))).collect();
        let tensor_scales =
            (0..n).map(|row| (0.5 + random.0.f32()) * if row % 4 == 1 { 1.0 } else { 3e-4 }).collect();
        Self { a, codes, scales, tensor_scales, bias: (0..n).map(|_| T::nearest(random.normal())).collect() }
    }

    fn expect_right(&self, target: &dyn Target, problem: &Problem, way: &Way) -> Checked {
        let (m, format) = (*problem.rows.end(), problem.weights);
        let weights =
            arranged(target, &self.codes, &self.scales, format)?.with_tensor_scales(&self.tensor_scales)?;
        let bias = if problem.bias { &self.bias[..] } else { &[] };
        let way = Way { skewed: problem.bias, ..way.clone() };
        let c = target.matmul(problem, &way, m, cast_slice(&self.a), &weights, cast_slice(bias))?;
        ensure!(c.len() == m * format.rows(), "C has {} entries", c.len());

        // A bias is checked as one more span of K, in which A is 1 and then zeros. FP8's looser bound is not needed.
        let (k, plain) =
            (format.columns(), Matrix::new(format.with_layout(Layout::Plain)?, &self.codes, &self.scales)?);
        let plain = plain.with_tensor_scales(&self.tensor_scales)?;
        let longer = |row: Vec<f64>, first: f64| [row, vec![first], vec![0.0; SPAN - 1]].concat();
        let of_a =
            |row: usize| self.a[row * k..][..k].iter().map(|&x| f64::from(x.into())).collect::<Vec<_>>();
        let a: Vec<_> =
            (0..m).flat_map(|row| longer(reference::rounded(&of_a(row), problem.activations), 1.0)).collect();
        let column = |row: usize| {
            longer(reference::row_of(&plain, row), bias.get(row).map_or(0.0, |&x| x.into().into()))
        };
        let errors = against::<T>(m, &a, 0.0, column, &pod_collect_to_vec(&c));
        ensure!(errors.wrong == 0, "{errors}");
        Ok(())
    }
}

/// The best of each kernel, unless every listed candidate is wanted.
fn each_kernel<T: Element>(
    suite: &mut Suite<'_>,
    target: &dyn Target,
    (name, size @ [m, n, k], layout): (&str, Size, Layout),
    (activations, bias): (Activations, bool),
    change: fn(&mut Operands<T>),
) {
    let name = format!("nvfp4/matmul/{name}/{m}x{n}x{k}/{layout:?}");
    let problem = match Format::of(Encoding::Nvfp4, n, k, layout) {
        Ok(format) => Problem::new(m..=m, format).with_activations(activations).with_bias(bias),
        Err(error) => return suite.case(&name, || Err(error.into())),
    };
    let operands = LazyCell::new(|| {
        let mut operands = Operands::random(size, 1);
        change(&mut operands);
        operands
    });
    let takes_all = suite.wants_every_candidate();
    for way in &target.best_matmul_ways(&problem, &|_, _| takes_all) {
        suite.case(&format!("{name}/{}", way.name()), || operands.expect_right(target, &problem, way));
    }
}

/// NaN and negative scales, and values of A that are not finite, far apart.
fn spoil<T: Element>(operands: &mut Operands<T>) {
    operands.scales.iter_mut().step_by(301).for_each(|scale| *scale |= 0x80);
    let last = operands.scales.len() - 1;
    (operands.scales[200], operands.scales[last]) = (0x7f, 0xff);
    let last = operands.a.len() - 1;
    (operands.a[40], operands.a[last]) = (T::nearest(f32::NAN), T::nearest(f32::NEG_INFINITY));
}

fn matmul_cases(suite: &mut Suite<'_>, target: &dyn Target) {
    use Layout::{NvidiaTiled, Plain, Prepacked};
    // K is an odd multiple of 16. Most cases have this size, so that they share their kernels.
    const USUAL: Size = [35, 70, 1072];
    const LARGE: &[Size] = &[[1, 6144, 4096], [130, 1280, 4096]];
    let large = if suite.wants(Grade::Large) { LARGE } else { &[] };
    let mut in_bf16 = |name, size, layout, how, change| {
        each_kernel::<bf16>(suite, target, (name, size, layout), how, change)
    };
    let w4a16 = (Activations::Bf16, false);
    for size in [[0, 16, 48], [3, 0, 48], [3, 5, 0], USUAL].into_iter().chain(large.iter().copied()) {
        in_bf16("shape", size, Prepacked, w4a16, |_| ());
    }
    in_bf16("shape", USUAL, Plain, w4a16, |_| ());
    in_bf16("shape", USUAL, NvidiaTiled, w4a16, |_| ());
    in_bf16("unusual scales", USUAL, Prepacked, w4a16, spoil);
    in_bf16("bias", [300, 270, 160], Prepacked, (Activations::Bf16, true), |_| ());
    in_bf16("bias in FP4", [300, 270, 160], Prepacked, (W4A4, true), |_| ());
    in_bf16("tall in FP4", [260, 130, 1072], Prepacked, (W4A4, false), |_| ());
    in_bf16("measured input scale", USUAL, Prepacked, (W4A4, false), spoil);
    in_bf16("small A", USUAL, Prepacked, (W4A4, false), |operands| {
        operands.a.iter_mut().for_each(|x| *x *= bf16::from_f32(2f32.powi(-90)));
    });
    // Some spans saturate under it.
    let given = TensorScale::given(1.7e-3).map_or(W4A4, Activations::Nvfp4);
    in_bf16("given input scale", USUAL, Prepacked, (given, false), |_| ());
    in_bf16("fp8", USUAL, Prepacked, (Activations::Fp8, false), |_| ());
    in_bf16(
        "mxfp4 activations",
        [5, 37, 48],
        Prepacked,
        (Activations::Mxfp4(ScaleRule::Even), false),
        |_| (),
    );
    each_kernel::<f16>(suite, target, ("f16", USUAL, Prepacked), (Activations::F16, true), |_| ());
    each_kernel::<f16>(
        suite,
        target,
        ("f16, unusual scales", USUAL, Prepacked),
        (Activations::F16, true),
        spoil,
    );
}
