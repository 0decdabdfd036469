//! The options that say how weights and activations are quantised.

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kernwright::mxfp4::{self, Encoding, ScaleRule, TensorScale};

use crate::session::Usage;

pub(crate) fn rule_parser() -> impl TypedValueParser<Value = ScaleRule> {
    PossibleValuesParser::new(["even", "floor", "rceil", "ceil"]).try_map(|name| name.parse::<ScaleRule>())
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct WeightsFormat {
    /// The 4-bit format of the weights that are made
    #[arg(long = "format", default_value = "mxfp4", value_name = "FORMAT", value_parser = encoding_parser())]
    pub(crate) encoding: Encoding,
}

fn encoding_parser() -> impl TypedValueParser<Value = Encoding> {
    PossibleValuesParser::new(["mxfp4", "nvfp4"]).try_map(|name| name.parse::<Encoding>())
}

impl WeightsFormat {
    /// With the `rule`, if the format takes one.
    pub(crate) fn by(self, rule: ScaleRule) -> mxfp4::Quantizer {
        if self.encoding == Encoding::Mxfp4 { rule.into() } else { self.encoding.into() }
    }
}

#[derive(clap::Args)]
pub(crate) struct Quantization {
    /// What A is multiplied as
    #[arg(long, value_enum, default_value = "mxfp4")]
    activations: Activations,
    /// How the scale of a block of MXFP4 follows from its largest value
    #[arg(long, default_value_t, value_parser = rule_parser())]
    pub(crate) rule: ScaleRule,
    /// The scale under which A is quantised to NVFP4. The default is the one beside the weights, or else one measured for
    /// each row
    #[arg(long, value_name = "SCALE")]
    input_scale: Option<f32>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Activations {
    /// Quantised to MXFP4 (W4A4)
    Mxfp4,
    /// As bf16 (W4A16)
    Bf16,
    /// As f16, giving f16 (W4A16)
    F16,
    /// Quantised to FP8, with a scale for each row (W4A8)
    Fp8,
    /// Quantised to NVFP4, for weights in that format (W4A4)
    Nvfp4,
}

impl Quantization {
    pub(crate) fn is_f16(&self) -> bool {
        self.activations == Activations::F16
    }

    /// `stored` is the input scale that lies beside the weights.
    pub(crate) fn activations(&self, stored: Option<f32>) -> Result<mxfp4::Activations> {
        ensure!(
            self.input_scale.is_none() || self.activations == Activations::Nvfp4,
            Usage("--input-scale goes with --activations nvfp4".into())
        );
        Ok(match self.activations {
            Activations::Mxfp4 => mxfp4::Activations::Mxfp4(self.rule),
            Activations::Bf16 => mxfp4::Activations::Bf16,
            Activations::F16 => mxfp4::Activations::F16,
            Activations::Fp8 => mxfp4::Activations::Fp8,
            Activations::Nvfp4 => mxfp4::Activations::Nvfp4(
                self.input_scale.or(stored).map_or(Ok(TensorScale::MEASURED), TensorScale::given)?,
            ),
        })
    }
}
