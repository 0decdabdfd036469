//! Recognises quantised weights by the names, types and shapes of their parts.

use kernwright_mxfp4::Encoding;
use safetensors::Dtype;

use crate::data_type::Kind;
use crate::nvfp4::Beside;
use crate::{Entry, TensorFile, ggml, scales};

/// How a writer ends the names of some weights, of their codes and of their scales, after a common stem.
struct Naming {
    weights: &'static str,
    codes: &'static str,
    scales: &'static str,
}

const NAMINGS: [Naming; 9] = [
    // gpt-oss on Hugging Face, and the original.
    Naming { weights: "", codes: "_blocks", scales: "_scales" },
    Naming { weights: "", codes: ".blocks", scales: ".scales" },
    // compressed-tensors.
    Naming { weights: "", codes: "_packed", scales: "_scale" },
    // torchao, whose stem for `X.weight` is `X._weight`.
    Naming { weights: "", codes: TORCHAO, scales: "_scale" },
    // Quark and ModelOpt, and ModelOpt's fused experts.
    Naming { weights: "", codes: "", scales: "_scale" },
    Naming { weights: "", codes: "", scales: "_weight_scale" },
    // DeepSeek as published, and as transformers renames it.
    Naming { weights: "weight", codes: "weight", scales: "scale" },
    Naming { weights: "", codes: "", scales: "_scale_inv" },
    // MLX.
    Naming { weights: "weight", codes: "weight", scales: "scales" },
];
const TORCHAO: &str = "_qdata";

/// A format that is told by the tensors `beside` its codes. Each name is a common stem and an ending.
struct Other {
    codes: &'static str,
    beside: &'static [&'static str],
    format: &'static str,
}

const OTHERS: [Other; 3] = [
    Other { codes: ".qweight", beside: &[".scales"], format: "GPTQ or AWQ integers" },
    Other { codes: "", beside: &[".absmax"], format: "bitsandbytes' NF4 or FP4" },
    Other { codes: "weight", beside: &["scales", "biases"], format: "MLX's integers" },
];
/// What formats add to a stem for other parts.
const EXTRAS: [&str; 2] = ["_zero_point", "_shape"];
/// The bytes of the codes that share a scale.
const MXFP4_BYTES: usize = 16;
const NVFP4_BYTES: usize = 8;
const MXFP6_BYTES: usize = 24;
const MXFP8_BYTES: usize = 32;
/// How many scales are looked at to tell whether floats are powers of two. Loading looks at all.
const SAMPLED_SCALES: usize = 64;

/// Quantised weights in a file, in any format.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedEntry<'a> {
    /// Its name: that of its codes, less any `_blocks`, `.blocks` or `_packed`, or the one in torchao's metadata.
    pub name: &'a str,
    /// The tensors that hold it: its codes, then its scales unless they lie among the codes, then any others.
    pub parts: Vec<&'a Entry>,
    /// If it is MXFP4, the shape of its values. If not, what it is instead.
    pub shape: Result<Vec<usize>, String>,
    /// If it can be loaded, what it holds. If not, what it is instead.
    pub values: Result<Values, String>,
    /// Whether its scales lie in NVIDIA's tiles.
    pub(crate) is_swizzled: bool,
    pub(crate) beside: Beside<'a>,
}

/// What some 4-bit weights hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Values {
    /// Their encoding.
    pub encoding: Encoding,
    /// Their shape, `[.., K]`.
    pub shape: Vec<usize>,
}

impl Values {
    pub(crate) fn scales_shape(&self) -> Vec<usize> {
        let mut shape = self.shape.clone();
        shape.last_mut().into_iter().for_each(|columns| *columns /= self.encoding.span());
        shape
    }
}

impl<'a> QuantizedEntry<'a> {
    fn new(name: &'a str, parts: Vec<&'a Entry>, values: Result<Values, String>) -> Self {
        let shape = values.clone().and_then(|Values { encoding, shape }| match encoding {
            Encoding::Mxfp4 => Ok(shape),
            other => Err(other.to_string()),
        });
        Self { name, parts, shape, values, is_swizzled: false, beside: Beside::default() }
    }

    /// The scales `beside` it are its own unless it is MXFP4, whose writers have other uses for those names.
    fn with_beside(mut self, beside: Beside<'a>) -> Self {
        if self.shape.is_err() {
            self.parts.extend(beside.entries());
            self.beside = beside;
        }
        self
    }
}

impl TensorFile {
    /// Its quantised weights, in any format.
    pub fn quantized(&self) -> Vec<QuantizedEntry<'_>> {
        self.entries().iter().filter_map(|entry| self.with_codes(entry)).collect()
    }

    /// The quantised weights called `name`, or whose codes are.
    pub fn quantized_entry(&self, name: &str) -> Option<QuantizedEntry<'_>> {
        let (module, own) = split_module(name);
        let named = NAMINGS.iter().filter(|naming| naming.weights.is_empty());
        let mut codes =
            named.map(|naming| format!("{name}{}", naming.codes)).chain([format!("{module}_{own}{TORCHAO}")]);
        codes.find_map(|codes| self.with_codes(self.entry(&codes)?))
    }

    fn with_codes<'a>(&'a self, codes: &'a Entry) -> Option<QuantizedEntry<'a>> {
        let dtype = match codes.data_type.0 {
            Kind::Ggml(number) => {
                let values = ggml::Blocks::of(number)
                    .map(|blocks| Values { encoding: blocks.encoding, shape: codes.shape.clone() });
                let entry = QuantizedEntry::new(
                    &codes.name,
                    vec![codes],
                    values.ok_or_else(|| codes.data_type.to_string()),
                );
                return Some(entry.with_beside(Beside::find(self, &codes.name, true)));
            }
            Kind::Plain(dtype) if !codes.data_type.is_float() && dtype.bitsize() <= 32 => dtype,
            _ => return None,
        };
        let beside =
            |own: &str, other: &str| self.entry(&format!("{}{other}", codes.name.strip_suffix(own)?));
        for other in &OTHERS {
            let parts = other.beside.iter().map(|ending| beside(other.codes, ending));
            if let Some(parts) = [Some(codes)].into_iter().chain(parts).collect() {
                return Some(QuantizedEntry::new(&codes.name, parts, Err(other.format.into())));
            }
        }
        let name =
            |naming: &Naming| &codes.name[..codes.name.len() - naming.codes.len() + naming.weights.len()];
        let Some((naming, scales)) = NAMINGS.iter().find_map(|it| Some((it, beside(it.codes, it.scales)?)))
        else {
            // Some endings show that these are codes, even alone.
            let is_telling =
                |naming: &&Naming| naming.codes != naming.weights && codes.name.ends_with(naming.codes);
            let naming =
                NAMINGS.iter().find(is_telling).filter(|_| matches!(dtype, Dtype::U8 | Dtype::F4))?;
            let lack =
                format!("codes that lack their scales, {:?}", format!("{}{}", name(naming), naming.scales));
            return Some(QuantizedEntry::new(name(naming), vec![codes], Err(lack)));
        };
        let extras = EXTRAS.iter().filter_map(|ending| beside(naming.codes, ending));
        let parts: Vec<_> = [codes, scales].into_iter().chain(extras).collect();
        let beside = Beside::find(self, codes.name.strip_suffix(naming.codes)?, false);
        // Only MLX and torchao write NVFP4 with no tensor scale.
        let has_all = beside.tensor.is_some() || dtype == Dtype::U32 || naming.codes == TORCHAO;
        let values = self.values(codes, scales, &parts[2..]).and_then(|values| match values.encoding {
            Encoding::Nvfp4 if !has_all => Err("NVFP4 that lacks its tensor scale".into()),
            Encoding::Mxfp4 if beside.tensor.is_some() => {
                Err("blocks of 32 under a tensor scale like NVFP4's".into())
            }
            _ => Ok(values),
        });
        let entry = QuantizedEntry::new(name(naming), parts, values);
        Some(
            if naming.codes == TORCHAO { self.described_by_torchao(entry, beside) } else { entry }
                .with_beside(beside),
        )
    }

    fn values(&self, codes: &Entry, scales: &Entry, extras: &[&Entry]) -> Result<Values, String> {
        use Dtype::{F4, F6_E2M3, F6_E3M2, F8_E4M3, F8_E5M2, F8_E8M0, I8, I32, U8, U32};
        let has_zero_point = extras.iter().any(|extra| extra.name.ends_with("_zero_point"));
        let (leading, blocks) =
            scales.shape.split_last().map_or((&[][..], 0), |(&blocks, rest)| (rest, blocks));
        let bytes = |items| codes.data_type.bytes(&[items]);
        let bytes_per_scale = match codes.shape.strip_prefix(leading).filter(|_| !scales.shape.is_empty()) {
            Some(&[items]) if blocks > 0 && items.is_multiple_of(blocks) => bytes(items / blocks),
            Some(&[0]) if blocks == 0 => {
                Some(if scales.data_type.plain() == Some(F8_E4M3) { NVFP4_BYTES } else { MXFP4_BYTES })
            }
            Some(&[groups, items]) if groups == blocks => bytes(items),
            _ => None,
        };
        let values =
            |encoding: Encoding| Values { encoding, shape: [leading, &[encoding.span() * blocks]].concat() };
        let format = match (codes.data_type.plain(), scales.data_type.plain(), bytes_per_scale) {
            (Some(U8 | U32 | F4), Some(U8 | F8_E4M3), Some(NVFP4_BYTES)) if !has_zero_point => {
                return Ok(values(Encoding::Nvfp4));
            }
            (Some(U8 | F4), Some(F8_E4M3), _) => "codes whose E4M3 scales do not lie as NVFP4's",
            (Some(U8 | I8 | U32 | F4), Some(stored), Some(MXFP4_BYTES))
                if !has_zero_point && (matches!(stored, U8 | F8_E8M0) || self.are_powers_of_two(scales)) =>
            {
                return Ok(values(Encoding::Mxfp4));
            }
            (Some(U8), Some(U8 | F8_E8M0), Some(MXFP6_BYTES)) | (Some(F6_E2M3 | F6_E3M2), ..) => "MXFP6",
            (Some(U8 | U32 | F8_E4M3 | F8_E5M2), Some(U8 | F8_E8M0), Some(MXFP8_BYTES)) => "MXFP8",
            (Some(F8_E4M3 | F8_E5M2), ..) => "FP8",
            (Some(I8 | I32), ..) => "scaled integers",
            (.., Some(MXFP4_BYTES)) if scales.data_type.is_float() => {
                "4-bit codes whose scales are not powers of two"
            }
            _ => {
                return Err(format!(
                    "{} of shape {:?} with {} scales of shape {:?}",
                    codes.data_type, codes.shape, scales.data_type, scales.shape
                ));
            }
        };
        Err(format.into())
    }

    fn are_powers_of_two(&self, scales: &Entry) -> bool {
        let sampled = scales.shape.iter().product::<usize>().min(SAMPLED_SCALES);
        // If they cannot be read, loading will say why.
        scales.data_type.is_float()
            && (self.tensor(&scales.name).ok())
                .is_none_or(|stored| (0..sampled).all(|place| scales::byte(&stored, place).is_some()))
    }

    /// Only torchao's metadata has the weights' name, and says whether their scales are swizzled.
    fn described_by_torchao<'a>(
        &'a self,
        entry: QuantizedEntry<'a>,
        beside: Beside<'_>,
    ) -> QuantizedEntry<'a> {
        let (module, own) = split_module(entry.name);
        let key = format!("{module}{}", own.strip_prefix('_').unwrap_or(own));
        let found = self.shards().iter().find_map(|shard| shard.metadata.get_key_value(&key));
        let json = found.and_then(|(_, text)| serde_json::from_str(text).ok());
        let json: serde_json::Value = json.unwrap_or_default();
        let (described, codes, scales) = (&json["_data"], entry.parts[0], entry.parts[1]);
        let encoding = match (described["block_size"].as_u64(), &described["elem_dtype"]["_data"]) {
            (Some(16), _) if json["_type"] == "NVFP4Tensor" => Some(Encoding::Nvfp4),
            (Some(32), element) if element == "float4_e2m1fn_x2" => Some(Encoding::Mxfp4),
            _ => None,
        };
        let mut listed = json["_tensor_data_names"].as_array().into_iter().flatten();
        let lacks_scale = beside.tensor.is_none() && listed.any(|part| part == "per_tensor_scale");
        let is_swizzled = described["is_swizzled_scales"] == true;
        let values = match (encoding, codes.shape.split_last()) {
            (Some(_), _) if lacks_scale => Err("NVFP4 that lacks its tensor scale".into()),
            (Some(encoding), Some((&bytes, leading))) if is_swizzled => {
                let values = Values { encoding, shape: [leading, &[2 * bytes]].concat() };
                let fits = codes.data_type.plain() == Some(Dtype::U8)
                    && bytes.is_multiple_of(encoding.span() / 2)
                    && scales.data_type.bytes(&[1]) == Some(1)
                    && scales::swizzled_count(&values.scales_shape()) == Some(scales.shape.iter().product());
                if fits { Ok(values) } else { Err("swizzled scales that do not fit their codes".into()) }
            }
            (None, _) if entry.values.is_ok() => {
                Err("torchao's codes without the metadata that says how their scales lie".into())
            }
            _ => entry.values,
        };
        QuantizedEntry {
            is_swizzled,
            ..QuantizedEntry::new(found.map_or(entry.name, |(name, _)| name), entry.parts, values)
        }
    }
}

/// A name up to and with its last dot, and the rest.
fn split_module(name: &str) -> (&str, &str) {
    name.split_at(name.rfind('.').map_or(0, |dot| dot + 1))
}
