//! The names and shapes under which quantised weights are stored, and how they are then loaded.

use std::path::Path;

use anyhow::Result;
use kernwright::mxfp4::BLOCK;
use kernwright_tensor_io::{Declaration, Mxfp4};
use serde_json::{Value, json};

use super::selection::Step;
use super::usual::is_in_a_block;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Layout {
    /// `NAME_blocks` and `NAME_scales`
    GptOss,
    /// `NAME_packed` and `NAME_scale`, with a config.json that tells transformers so. It implies --usual
    CompressedTensors,
}

impl Layout {
    /// The codes and the scales of the values `name`.
    pub(super) fn declare(self, name: &str, shape: &[usize]) -> Result<[Declaration; 2]> {
        let [mut codes, mut scales] = Mxfp4::declare(name, shape)?;
        if let (Self::CompressedTensors, [leading @ .., columns]) = (self, shape) {
            (codes.name, codes.shape) = (format!("{name}_packed"), [leading, &[columns / 2]].concat());
            scales.name = format!("{name}_scale");
        }
        Ok([codes, scales])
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
pub(super) fn compressed_tensors_config(steps: &[Step<'_>]) -> Value {
    // A head that is tied to the embedding has no tensor to be named by, so a pattern covers all outside the blocks.
    let mut ignored = vec!["lm_head", r"re:^(?!.*\.\d+\.)"];
    let left = steps.iter().filter(|step| step.skipped.is_some() && step.entry.shape.len() == 2);
    ignored.extend(
        left.filter_map(|step| step.entry.name.strip_suffix(".weight")).filter(|name| is_in_a_block(name)),
    );
    let format = "mxfp4-pack-quantized";
    let weights = json!({
        "num_bits": 4, "type": "float", "strategy": "group", "group_size": BLOCK,
        "symmetric": true, "dynamic": false, "scale_dtype": "torch.uint8",
    });
    json!({
        "quant_method": "compressed-tensors",
        "format": format,
        "quantization_status": "compressed",
        "config_groups": { "group_0": { "targets": ["Linear"], "format": format, "weights": weights } },
        "ignore": ignored,
    })
}
