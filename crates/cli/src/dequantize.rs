//! `kernwright dequantize`.

use std::path::PathBuf;

use anyhow::Result;
use kernwright::Device;
use kernwright::mxfp4::{Element, bf16, f16};
use kernwright_tensor_io::Destination;

use crate::input;
use crate::output::{self, Dtype};
use crate::session::{Session, Summary};
use crate::weights::{Part, Quantized};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A safetensors or GGUF file, or a checkpoint's folder
    input: PathBuf,
    /// The weights to take, where there are several. A * stands for the numbers of experts
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    #[command(flatten)]
    part: Part,
    /// Write the values to this npy or safetensors file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// The type to write
    #[arg(long, value_enum, default_value = "f32")]
    dtype: Dtype,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let (destination, file) =
            (Destination::new(&self.output)?, input::open(&self.input, Some(&self.output))?);
        let input = Quantized::read(&file, self.tensor.as_deref(), &self.part.slice())?;
        match self.dtype {
            Dtype::F32 => decode::<f32>(session, &input, &destination),
            Dtype::Bf16 => decode::<bf16>(session, &input, &destination),
            Dtype::F16 => decode::<f16>(session, &input, &destination),
        }
    }
}

fn decode<T: Element>(session: &Session, input: &Quantized<'_>, destination: &Destination) -> Result<()> {
    let device = session.open(|| Device::for_job(2.0 * input.matrix.codes().len() as f64))?;
    let mut summary = Summary::new(session, &device);
    summary.add("shape", format_args!("{:?}", input.shape), input.shape.clone());
    let values: Vec<T> = summary.timed(|| device.dequantize(&input.matrix))?;
    output::write(destination, &input.name, &input.shape, &values)?;
    summary.wrote(destination.path());
    summary.finish()
}
