//! Recognises quantised weights by the names, types and shapes of their parts.

use safetensors::Dtype;

use crate::data_type::Kind;
use crate::{Entry, TensorFile, ggml};

/// The endings of the codes and of the scales: gpt-oss's two namings, compressed-tensors, and Quark.
const PAIRS: [(&str, &str); 5] = [
    ("_blocks", "_scales"),
    (".blocks", ".scales"),
    ("_packed", "_scale"),
    ("", "_scale"),
    ("", "_scale_inv"),
];
/// Endings that only other formats use: of the weights, and of a tensor beside them.
const OTHERS: [(&str, &str, &str); 3] = [
    (".qweight", ".scales", "GPTQ or AWQ integers"),
    ("", ".absmax", "bitsandbytes' NF4 or FP4"),
    (".weight", ".biases", "MLX's integers"),
];
/// What other formats add to a weight's name for their further parts.
const EXTRAS: [&str; 4] = ["_global_scale", "_scale_2", "_zero_point", "_shape"];

/// Quantised weights in a file, in any format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedEntry<'a> {
    /// Its name: that of its codes, less any `_blocks`, `.blocks` or `_packed`.
    pub name: &'a str,
    /// The tensors that hold it: its codes, then its scales unless they lie among the codes, then any others.
    pub parts: Vec<&'a Entry>,
    /// If it is MXFP4, the shape of its values. If not, what it is instead.
    pub shape: Result<Vec<usize>, String>,
}

impl TensorFile {
    /// Its quantised weights, whether MXFP4 or not.
    pub fn quantized(&self) -> Vec<QuantizedEntry<'_>> {
        self.entries().iter().filter_map(|entry| self.with_codes(entry)).collect()
    }

    /// The quantised weights called `name`, or whose codes are.
    pub fn quantized_entry(&self, name: &str) -> Option<QuantizedEntry<'_>> {
        PAIRS.iter().find_map(|(ending, _)| self.with_codes(self.entry(&format!("{name}{ending}"))?))
    }

    fn with_codes<'a>(&'a self, codes: &'a Entry) -> Option<QuantizedEntry<'a>> {
        if let Kind::Ggml(number) = codes.data_type.0 {
            let shape = if number == ggml::MXFP4 {
                Ok(codes.shape.clone())
            } else {
                Err(codes.data_type.to_string())
            };
            return Some(QuantizedEntry { name: &codes.name, parts: vec![codes], shape });
        }
        if codes.data_type.is_float() {
            return None;
        }
        let beside = |own, other| {
            let name = codes.name.strip_suffix(own)?;
            Some((name, self.entry(&format!("{name}{other}"))?))
        };
        if let Some((name, scales)) = PAIRS.iter().find_map(|&(own, other)| beside(own, other)) {
            let extras = EXTRAS.iter().filter_map(|ending| self.entry(&format!("{name}{ending}")));
            let parts: Vec<_> = [codes, scales].into_iter().chain(extras).collect();
            return Some(QuantizedEntry { name, shape: mxfp4_shape(codes, scales, &parts[2..]), parts });
        }
        OTHERS.iter().find_map(|&(own, other, format)| {
            let parts = vec![codes, beside(own, other)?.1];
            Some(QuantizedEntry { name: &codes.name, parts, shape: Err(format.into()) })
        })
    }
}

fn mxfp4_shape(codes: &Entry, scales: &Entry, extras: &[&Entry]) -> Result<Vec<usize>, String> {
    use Dtype::{F4, F6_E2M3, F6_E3M2, F8_E4M3, F8_E5M2, F8_E8M0, I8, I32, U8};
    let has = |ending| extras.iter().any(|extra| extra.name.ends_with(ending));
    let (leading, blocks) = scales.shape.split_last().map_or((&[][..], 0), |(&blocks, rest)| (rest, blocks));
    // The items along the codes' last axes that go with one scale.
    let per_scale = match codes.shape.strip_prefix(leading).filter(|_| !scales.shape.is_empty()) {
        Some(&[items]) if blocks > 0 && items.is_multiple_of(blocks) => Some(items / blocks),
        Some(&[0]) if blocks == 0 => Some(if codes.data_type.plain() == Some(F4) { 32 } else { 16 }),
        Some(&[groups, items]) if groups == blocks => Some(items),
        _ => None,
    };
    let format = match (codes.data_type.plain(), scales.data_type.plain(), per_scale) {
        (Some(U8 | F4), ..) if has("_global_scale") || has("_scale_2") => "NVFP4",
        (Some(U8 | F4), Some(F8_E4M3), _) | (Some(U8), Some(U8), Some(8)) => "NVFP4",
        (Some(U8), Some(U8 | F8_E8M0), Some(16)) | (Some(F4), Some(U8 | F8_E8M0), Some(32))
            if !has("_zero_point") =>
        {
            return Ok([leading, &[32 * blocks]].concat());
        }
        (Some(U8), Some(U8 | F8_E8M0), Some(24)) | (Some(F6_E2M3 | F6_E3M2), ..) => "MXFP6",
        (Some(U8 | F8_E4M3 | F8_E5M2), Some(U8 | F8_E8M0), Some(32)) => "MXFP8",
        (Some(F8_E4M3 | F8_E5M2), ..) => "FP8",
        (Some(I8 | I32), ..) => "scaled integers",
        _ => {
            return Err(format!(
                "{} of shape {:?} with {} scales of shape {:?}",
                codes.data_type, codes.shape, scales.data_type, scales.shape
            ));
        }
    };
    Err(format.into())
}
