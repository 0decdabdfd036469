//! `kernwright matmul`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kernwright::Device;
use kernwright::mxfp4::{Element, Options, bf16, f16};
use kernwright_conformance::mxfp4::{Errors, measure_by};
use kernwright_tensor_io::{Destination, Slice, TensorFile};
use serde_json::{Value, json};

use crate::extents::Extents;
use crate::input::{Values, is_same, matrices, open, plain};
use crate::output;
use crate::quantization::{Quantization, WeightsFormat};
use crate::session::{Session, Summary, Usage};
use crate::weights::{Quantized, quantized};

#[derive(clap::Args)]
#[command(override_usage = "kernwright matmul [OPTIONS] <A> <WEIGHTS>\n       \
    kernwright matmul [OPTIONS] --random MxK <WEIGHTS>\n       kernwright matmul [OPTIONS] --random MxNxK")]
pub(crate) struct Arguments {
    /// A of shape [.., K], then weights of shape [N, K]. Weights that are not in 4 bits yet are quantised
    #[arg(value_name = "FILE", num_args = 0..=2)]
    files: Vec<PathBuf>,
    /// The tensor to take, where a file holds several. Give it twice to name A's and then the weights'
    #[arg(long, value_name = "NAME")]
    tensor: Vec<String>,
    /// Use normal random values for A (MxK), or for both operands (MxNxK)
    #[arg(long, value_name = "SHAPE")]
    random: Option<Extents>,
    /// Write `c` to this npy or safetensors file
    #[arg(short, long, value_name = "C")]
    output: Option<PathBuf>,
    #[command(flatten)]
    format: WeightsFormat,
    #[command(flatten)]
    quantization: Quantization,
    /// Compare with the exact product in f64, and fail if an output is out of bounds
    #[arg(long)]
    check: bool,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        if self.quantization.is_f16() {
            self.multiply::<f16>(session)
        } else {
            self.multiply::<bf16>(session)
        }
    }

    fn multiply<T: Element>(self, session: &Session) -> Result<()> {
        let destination = self.output.as_ref().map(Destination::new).transpose()?;
        let files =
            self.files.iter().map(|path| open(path, self.output.as_ref())).collect::<Result<Vec<_>>>()?;
        let (a, weights) = self.operands(&files)?;
        let [n, k] = weights.shape[..] else {
            bail!(
                "the weights must be one matrix [N, K], but {:?} has shape {:?}",
                weights.name,
                weights.shape
            );
        };
        let (m, rows) = (a.rows_of(k)?, a.narrow::<T>());
        let (matrix, activations) = (&weights.matrix, self.quantization.activations(weights.input_scale)?);
        let device = session.open(|| Device::for_matmul(m, matrix))?;
        let mut summary = Summary::new(session, &device);
        summary.add("shape", format_args!("M = {m}, N = {n}, K = {k}"), [m, n, k]);
        let c = summary.timed(|| device.matmul(&rows, m, matrix, activations, &Options::default()))?;
        if self.check {
            let errors = measure_by(m, &rows, activations, matrix, &c);
            summary.checked(errors.wrong == 0, errors, to_json(&errors));
        }
        if let Some(destination) = destination.filter(|_| summary.may_write()) {
            output::write(&destination, "c", &a.with_columns(n), &c)?;
            summary.wrote(destination.path());
        }
        summary.finish()
    }

    fn operands<'a>(&self, files: &'a [TensorFile]) -> Result<(Values, Quantized<'a>)> {
        let names: Vec<_> = self.tensor.iter().map(String::as_str).collect();
        let random = self.random.as_ref().map(|extents| &extents.0[..]);
        match (random, files, &names[..]) {
            (Some(&[m, n, k]), [], []) => Ok((Values::random(&[m, k], 0)?, self.quantize(Values::random(&[n, k], 1)?)?)),
            (Some(shape @ [_, _]), [weights], [] | [_]) => {
                Ok((Values::random(shape, 0)?, self.weights(weights, names.first().copied())?))
            }
            (None, [a, weights], [] | [_] | [_, _]) => {
                // Its one matrix would be both operands, though a vector beside it may be meant for A.
                let has_others = || plain(a, |entry| entry.data_type.is_float()).len() > 1;
                ensure!(
                    !(names.is_empty() && is_same(a, weights) && quantized(a).is_empty() && has_others()),
                    Usage("A and the weights are in one file; name each with --tensor".into())
                );
                let mut names = [names.first().copied(), names.last().copied()];
                // One name serves each file that has a choice to make.
                let choices = [matrices(a).len(), quantized(weights).len() + matrices(weights).len()];
                if self.tensor.len() == 1 && choices.iter().any(|&count| count > 1) {
                    names = [0, 1].map(|operand| names[operand].filter(|_| choices[operand] > 1));
                } else if let (1, Some(name)) = (self.tensor.len(), names[0]) {
                    names[usize::from(a.entry(name).is_some())] = None;
                }
                Ok((Values::read(a, names[0])?, self.weights(weights, names[1])?))
            }
            _ => bail!(Usage(
                "give A and WEIGHTS, or --random MxK and WEIGHTS, or --random MxNxK, with at most one --tensor for each file".into()
            )),
        }
    }

    fn weights<'a>(&self, file: &'a TensorFile, name: Option<&str>) -> Result<Quantized<'a>> {
        if !quantized(file).is_empty() && name.is_none_or(|name| !matrices(file).contains(&name)) {
            return Quantized::read(file, name, &Slice::default());
        }
        let values = Values::read(file, name)?;
        log::warn!("{:?} is not {} yet, and is quantised first", values.name, self.format.encoding);
        self.quantize(values)
    }

    fn quantize(&self, values: Values) -> Result<Quantized<'static>> {
        let matrix = Device::Host.quantize_to(
            &values.data,
            values.as_rows()?,
            self.format.by(self.quantization.rule),
        )?;
        Ok(Quantized { name: values.name, shape: values.shape, matrix, input_scale: None })
    }
}

pub(crate) fn to_json(errors: &Errors) -> Value {
    json!({ "passed": errors.wrong == 0, "wrong": errors.wrong, "worst_share_of_bound": errors.worst })
}
