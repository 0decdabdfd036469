//! The names and shapes under which quantised weights are stored, and how they are then loaded.

use std::path::Path;

use anyhow::Result;
use kernwright::mxfp4::Encoding;
use kernwright_tensor_io::{DataType, Declaration, Weights};
use serde_json::{Value, json};

use super::selection::Step;
use super::usual::is_in_a_block;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Layout {
    /// `NAME_blocks` and `NAME_scales`, and in NVFP4 `NAME_tensor_scales`
    GptOss,
    /// `NAME_packed` and `NAME_scale`, with a config.json that tells transformers so. It implies --usual
    CompressedTensors,
}

impl Layout {
    /// The codes, the scales and any tensor scales of the values `name`.
    pub(super) fn declare(self, name: &str, shape: &[usize], encoding: Encoding) -> Result<Vec<Declaration>> {
        let mut parts = Weights::declare(name, shape, encoding)?;
        if let (Self::CompressedTensors, [leading @ .., columns], [codes, scales, rest @ ..]) =
            (self, shape, &mut parts[..])
        {
            (codes.name, codes.shape) = (format!("{name}_packed"), [leading, &[columns / 2]].concat());
            scales.name = format!("{name}_scale");
            if let [tensor_scale] = rest {
                scales.data_type = DataType::F8_E4M3;
                (tensor_scale.name, tensor_scale.shape) = (format!("{name}_global_scale"), vec![1]);
            }
        }
        Ok(parts)
    }

    /// What is stored of the tensor `scale` of a matrix of so many `rows`.
    pub(super) fn tensor_scales(self, scale: f32, rows: usize) -> Vec<f32> {
        match self {
            Self::GptOss => vec![scale; rows],
            Self::CompressedTensors => vec![scale.recip()],
        }
    }

    /// The other weights that must have the same tensor scale as `name`. vLLM fuses them, and keeps only one.
    pub(super) fn fused_with(self, name: &str) -> Vec<String> {
        const FUSED: [&[&str]; 3] =
            [&["q_proj", "k_proj", "v_proj"], &["gate_proj", "up_proj"], &["w1", "w3"]];
        let module = name.strip_suffix(".weight").filter(|_| self == Self::CompressedTensors);
        let Some((parent, own)) = module.and_then(|module| module.rsplit_once('.')) else {
            return Vec::new();
        };
        let others =
            FUSED.into_iter().filter(|set| set.contains(&own)).flatten().filter(|&&other| other != own);
        others.map(|other| format!("{parent}.{other}.weight")).collect()
    }

    /// How to load the `output` from Python.
    pub(super) fn advice(self, output: &Path) -> String {
        let path = json!(output.to_string_lossy());
        match self {
            Self::CompressedTensors => {
                format!(
                    "transformers' from_pretrained({path}) with compressed-tensors installed, or kernwright.transformers.load({path})"
                )
            }
            Self::GptOss if output.join("config.json").exists() => format!(
                "kernwright.transformers.load({path}); stock transformers would give random weights, \
                 and needs --layout compressed-tensors"
            ),
            Self::GptOss => format!("kernwright.Checkpoint({path})"),
        }
    }
}

/// The `quantization_config` of compressed-tensors for a checkpoint that has been through `steps`.
pub(super) fn compressed_tensors_config(steps: &[Step<'_>], encoding: Encoding) -> Value {
    // A head that is tied to the embedding has no tensor to be named by, so a pattern covers all outside the blocks.
    let mut ignored = vec!["lm_head", r"re:^(?!.*\.\d+\.)"];
    let left = steps.iter().filter(|step| step.skipped.is_some() && step.entry.shape.len() == 2);
    ignored.extend(
        left.filter_map(|step| step.entry.name.strip_suffix(".weight")).filter(|name| is_in_a_block(name)),
    );
    let format = format!("{encoding}-pack-quantized").to_lowercase();
    let (strategy, scale_type) = if encoding.has_tensor_scales() {
        ("tensor_group", "torch.float8_e4m3fn")
    } else {
        ("group", "torch.uint8")
    };
    let weights = json!({
        "num_bits": 4, "type": "float", "strategy": strategy, "group_size": encoding.span(),
        "symmetric": true, "dynamic": false, "scale_dtype": scale_type,
    });
    json!({
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": { "group_0": { "targets": ["Linear"], "format": format, "weights": weights } },
        "ignore": ignored,
    })
}
