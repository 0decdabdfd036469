//! `kernwright quantize` and `kernwright dequantize`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kernwright::Device;
use kernwright::mxfp4::{Element, ScaleRule, bf16, f16};
use kernwright_tensor_io::{DataType, Destination, FileFormat, Tensor, TensorFile};

use crate::input::{Quantized, Source, Values, safetensors_destination};
use crate::session::{Session, Summary, Usage};

pub(crate) fn rule_parser() -> impl TypedValueParser<Value = ScaleRule> {
    PossibleValuesParser::new(["even", "floor", "rceil", "ceil"]).try_map(|name| name.parse::<ScaleRule>())
}

#[derive(clap::Args)]
pub(crate) struct Quantize {
    #[command(flatten)]
    source: Source,
    /// Write `NAME_blocks` and `NAME_scales` to this safetensors file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// How a block's scale follows from its largest value
    #[arg(long, default_value_t, value_parser = rule_parser())]
    rule: ScaleRule,
}

impl Quantize {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let destination = safetensors_destination(&self.output, "blocks and scales")?;
        let values = Values::of(&self.source.tensor(&self.source.open()?)?)?;
        let rows = values.as_rows()?;
        let device = session.open(|| Device::for_job(values.data.len() as f64))?;
        let mut summary = Summary::new(session, &device);
        summary.add("shape", format_args!("{:?}", values.shape), values.shape.clone());
        let matrix = summary.timed(|| device.quantize(&values.data, rows, self.rule))?;
        let spoiled = matrix.scales().iter().filter(|&&scale| scale == u8::MAX).count();
        if spoiled > 0 {
            log::warn!("{spoiled} blocks hold NaN or Inf, and will decode to NaN");
        }
        Quantized { name: values.name, shape: values.shape, matrix }.write(&destination)?;
        summary.wrote(destination.path());
        summary.finish();
        Ok(())
    }
}

#[derive(clap::Args)]
pub(crate) struct Dequantize {
    /// A safetensors file with `NAME_blocks` and `NAME_scales`
    input: PathBuf,
    /// The NAME to take, where the file holds several
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// Write the values to this npy or safetensors file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The type to write
    #[arg(long, value_enum, default_value = "f32")]
    dtype: Dtype,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Dtype {
    F32,
    Bf16,
    F16,
}

impl Dequantize {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let destination = Destination::new(&self.output)?;
        ensure!(
            self.dtype != Dtype::Bf16 || destination.format() != FileFormat::Npy,
            Usage("npy has no bf16; use f32, or a .safetensors output".into())
        );
        let input = Quantized::read(&TensorFile::open(&self.input)?, self.tensor.as_deref())?;
        match self.dtype {
            Dtype::F32 => decode::<f32>(session, &input, DataType::F32, &destination),
            Dtype::Bf16 => decode::<bf16>(session, &input, DataType::BF16, &destination),
            Dtype::F16 => decode::<f16>(session, &input, DataType::F16, &destination),
        }
    }
}

fn decode<T: Element>(
    session: &Session,
    input: &Quantized,
    data_type: DataType,
    destination: &Destination,
) -> Result<()> {
    let device = session.open(|| Device::for_job(2.0 * input.matrix.codes().len() as f64))?;
    let mut summary = Summary::new(session, &device);
    summary.add("shape", format_args!("{:?}", input.shape), input.shape.clone());
    let values: Vec<T> = summary.timed(|| device.dequantize(&input.matrix))?;
    let overflowed = values.iter().filter(|&&value| f32::is_infinite(value.into())).count();
    if overflowed > 0 {
        log::warn!("{overflowed} values are too large for {data_type}, and became infinite");
    }
    destination.write(&[Tensor::new(&input.name, data_type, &input.shape, cast_slice(&values))?])?;
    summary.wrote(destination.path());
    summary.finish();
    Ok(())
}
