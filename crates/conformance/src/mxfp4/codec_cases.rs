//! Cases for quantising, dequantising and changing layout. All of them must match to the bit.

use bytemuck::{cast_slice, pod_collect_to_vec};
use gpu_core::ElementType::{self, Bf16, F16, F32};
use kernwright_mxfp4::{Encoding, Format, Layout, Matrix, ScaleRule};
use proptest::prelude::*;

use super::reference;
use crate::random::{Random, normal};
use crate::suite::{Checked, Grade, Outcome, Suite, ensure, expect_same};
use crate::target::Target;
use crate::values::{POISON, decode, encode};

pub(super) const TYPES: [ElementType; 3] = [Bf16, F16, F32];

/// A name and type, the start of a block whose rest is zero, and its scale and first codes under "even".
type Vector = (&'static str, ElementType, &'static [f32], u8, &'static [u8]);

const fn tiny(exponent: u32) -> f32 {
    f32::from_bits(1 << (149 - exponent))
}

const VECTORS: &[Vector] = &[
    ("ties", Bf16, &[6.0, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0], 127, &[0x07, 0x22, 0x44, 0x66]),
    ("ties down", Bf16, &[6.0, 0.25, 1.25, 2.5, 5.0], 127, &[0x07, 0x42, 0x06]),
    ("signed zeros", Bf16, &[4.0, -0.0, -0.1, -0.25, -5.0], 127, &[0x86, 0x88, 0x0e]),
    ("just below seven", Bf16, &[6.96875, 1.0], 127, &[0x27]),
    ("seven", Bf16, &[7.0, 1.0], 128, &[0x16]),
    ("one", Bf16, &[1.0], 125, &[0x06]),
    ("zeros", Bf16, &[], 0, &[]),
    ("subnormals", Bf16, &[tiny(126), tiny(127), tiny(128), tiny(129)], 0, &[0x24, 0x01]),
    ("largest under aiter's rule", Bf16, &[f32::from_bits(0x7f5f_0000)], 252, &[0x07]),
    ("largest", F32, &[f32::MAX, -f32::MAX], 252, &[0xf7]),
    ("just above a tie", F32, &[4.0, 0.250_000_06, 0.5], 127, &[0x16, 0x01]),
    ("infinity", F16, &[1.0, f32::INFINITY], 255, &[]),
    ("nan", F32, &[-1.0, f32::NAN], 255, &[]),
];

pub(super) fn cases(suite: &mut Suite<'_>, target: &dyn Target) {
    for &(name, element, start, scale, codes) in VECTORS {
        suite.case(&format!("mxfp4/quantize/{name}"), || {
            let block: Vec<_> = (0..32).map(|k| start.get(k).map_or(0.0, |&x| f64::from(x))).collect();
            let expected: Vec<_> = (0..16).map(|byte| codes.get(byte).copied().unwrap_or(0)).collect();
            let found =
                target.quantize(&encode(&block, element), element, [1, 32], ScaleRule::Even.into())?;
            expect_matrix(&found, &expected, &[scale])
        });
    }
    suite.case("mxfp4/quantize/as aiter", || as_aiter(target));
    for (&rule, element) in ScaleRule::ALL.iter().flat_map(|rule| TYPES.map(|element| (rule, element))) {
        suite.case(&format!("mxfp4/quantize/every value/{element}/{rule}"), || {
            expect_quantized(target, &every_value(element), element, 32, rule)
        });
    }
    for element in TYPES {
        suite.case(&format!("mxfp4/dequantize/every code and scale/{element}"), || {
            let codes: Vec<u8> = (0..256 * 16).map(|byte| (byte % 16 * 0x11 + byte / 16 % 3) as u8).collect();
            expect_dequantized(target, &codes, &(0..=255).collect::<Vec<_>>(), 64, element)
        });
    }
    suite.case("mxfp4/dequantize/least and NaN scales", || {
        let matrix = Matrix::new(Format::new(3, 32, Layout::Plain)?, vec![0x22; 48], vec![0, 134, 255])?;
        let values: Vec<f32> = pod_collect_to_vec(&target.dequantize(&matrix, F32)?);
        let firsts = [values[0], values[32], values[64]];
        ensure!(firsts[..2] == [tiny(127), 128.0] && firsts[2].is_nan(), "code 2 gave {firsts:?}");
        Ok(())
    });
    let large = suite.wants(Grade::Large).then_some([4099, 8192 + 32]);
    for [rows, k] in [[0, 64], [3, 0], [7, 96]].into_iter().chain(large) {
        suite.case(&format!("mxfp4/round trip/{rows}x{k}"), || {
            let found =
                target.quantize(cast_slice(&normal(rows * k, 1)), F32, [rows, k], ScaleRule::Even.into())?;
            let values: Vec<_> = normal(rows * k, 1).into_iter().map(f64::from).collect();
            let (codes, scales) = reference::quantize(&values, ScaleRule::Even);
            expect_matrix(&found, &codes, &scales)?;
            expect_same(
                "values",
                &target.dequantize(&found, Bf16)?,
                &encode(&reference::dequantize(&codes, &scales), Bf16),
            )
        });
    }
    for [rows, k] in [[16, 64], [48, 320], [272, 2880], [1, 32], [131, 160]] {
        layouts(suite, target, Encoding::Mxfp4, [rows, k]);
    }
    let strategy = (
        1..20usize,
        1..9usize,
        prop::sample::select(&TYPES[..]),
        prop::sample::select(ScaleRule::ALL),
        any::<u64>(),
    );
    suite.property("mxfp4/quantize/property", strategy, |(rows, blocks, element, rule, seed)| {
        let mut random = Random::new(seed, 0);
        let range = if element == F16 { -26..16 } else { -150..128 };
        let units: Vec<_> =
            (0..rows * blocks).map(|_| f64::from(random.0.i32(range.clone())).exp2()).collect();
        let values: Vec<_> =
            (0..rows * blocks * 32).map(|k| units[k / 32] * f64::from(random.normal())).collect();
        expect_quantized(target, &encode(&values, element), element, 32 * blocks, rule)
    });
}

/// Blocks in which every 16-bit value is a largest magnitude or near one, and then an element up to
/// 32 times below it. For f32, each bf16 value is also nudged by the least step either way.
pub(super) fn every_value(element: ElementType) -> Vec<u8> {
    let binade = if element == F16 { 1 << 10 } else { 1 << 7 };
    let mut words = Vec::new();
    for top in (0..0x8000u32).step_by(8) {
        words.push(top);
        words.extend((1..32).map(|k| top.saturating_sub(k * binade / 6 + k % 8) | (k % 2) << 15));
    }
    words.extend(0..=0xffff);
    if element != F32 {
        return words.into_iter().flat_map(|word| (word as u16).to_ne_bytes()).collect();
    }
    let nudged = [0, 1, -1].map(|by| words.iter().map(move |word| (word << 16).saturating_add_signed(by)));
    nudged.into_iter().flatten().flat_map(u32::to_ne_bytes).collect()
}

pub(super) fn expect_matrix(found: &Matrix<'_>, codes: &[u8], scales: &[u8]) -> Checked {
    expect_same("scales", found.scales(), scales)?;
    expect_same("codes", found.codes(), codes)
}

fn expect_quantized(
    target: &dyn Target,
    bytes: &[u8],
    element: ElementType,
    k: usize,
    rule: ScaleRule,
) -> Checked {
    let values = decode(bytes, element);
    let (codes, scales) = reference::quantize(&values, rule);
    expect_matrix(&target.quantize(bytes, element, [values.len() / k, k], rule.into())?, &codes, &scales)
}

fn expect_dequantized(
    target: &dyn Target,
    codes: &[u8],
    scales: &[u8],
    k: usize,
    element: ElementType,
) -> Checked {
    let matrix = Matrix::new(Format::new(32 * scales.len() / k, k, Layout::Plain)?, codes, scales)?;
    expect_values(target, &matrix, element, &reference::dequantize(codes, scales))
}

/// Any NaN stands for any other.
pub(super) fn expect_values(
    target: &dyn Target,
    matrix: &Matrix<'_>,
    element: ElementType,
    expected: &[f64],
) -> Checked {
    let bits = |bytes: &[u8]| -> Vec<_> {
        decode(bytes, element).into_iter().map(|x| (!x.is_nan()).then_some(x.to_bits())).collect()
    };
    expect_same("values", &bits(&target.dequantize(matrix, element)?), &bits(&encode(expected, element)))
}

fn as_aiter(target: &dyn Target) -> Checked {
    let unreadable = |error: safetensors::SafeTensorError| Outcome::Failed(error.to_string());
    let file =
        safetensors::SafeTensors::deserialize(include_bytes!("../../data/aiter_quantised.safetensors"));
    let file = file.map_err(unreadable)?;
    let tensor = |name| file.tensor(name).map_err(unreadable);
    let (input, codes, scales) = (tensor("input")?, tensor("codes")?, tensor("scales")?);
    let found =
        target.quantize(input.data(), Bf16, [input.shape()[0], input.shape()[1]], ScaleRule::Even.into())?;
    expect_matrix(&found, codes.data(), scales.data())?;
    // The reference must agree with aiter too, or the other cases prove less.
    expect_quantized(target, input.data(), Bf16, input.shape()[1], ScaleRule::Even)
}

/// From every layout that holds the shape to every other, with poison in the source's padding.
pub(super) fn layouts(suite: &mut Suite<'_>, target: &dyn Target, encoding: Encoding, [rows, k]: [usize; 2]) {
    let mut random = Random::new(7, rows);
    let mut bytes = |count: usize| -> Vec<u8> { (0..count).map(|_| random.0.u8(..)).collect() };
    let (codes, scales) = (bytes(rows * k / 2), bytes(rows * k / encoding.span()));
    let tensor_scales = normal(if encoding.has_tensor_scales() { rows } else { 0 }, 8);
    let name = encoding.to_string().to_lowercase();
    let formats: Vec<_> =
        Layout::ALL.iter().filter_map(|&layout| Format::of(encoding, rows, k, layout).ok()).collect();
    for (&from, to) in formats.iter().flat_map(|from| formats.iter().map(move |to| (from, to.layout()))) {
        suite.case(&format!("{name}/convert/{rows}x{k}/{:?} to {to:?}", from.layout()), || {
            let given = arranged(target, &codes, &scales, from)?.with_tensor_scales(&tensor_scales)?;
            let found = target.convert(&given, to)?;
            expect_same("tensor scales", found.tensor_scales(), &tensor_scales)?;
            match reference::arrange(&codes, &scales, rows, to, 0) {
                Some((codes, scales)) => expect_matrix(&found, &codes, &scales),
                // The host must read what a device packed.
                None => {
                    expect_matrix(&kernwright_mxfp4::host::convert(&found, Layout::Plain)?, &codes, &scales)
                }
            }
        });
    }
}

/// Plain `codes` and `scales` in `format`, with poison in any padding that the format leaves unset.
pub(super) fn arranged(
    target: &dyn Target,
    codes: &[u8],
    scales: &[u8],
    format: Format,
) -> Checked<Matrix<'static>> {
    match reference::arrange(codes, scales, format.rows(), format.layout(), POISON) {
        Some((codes, scales)) => Ok(Matrix::new(format, codes, scales)?),
        None => {
            target.convert(&Matrix::new(format.with_layout(Layout::Plain)?, codes, scales)?, format.layout())
        }
    }
}
