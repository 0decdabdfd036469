//! `kernwright qr`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use bytemuck::cast_slice;
use kernwright::Device;
use kernwright::qr::{Accuracy, Options, Shape};
use kernwright_conformance::qr::{Errors, measure};
use kernwright_tensor_io::{DataType, Tensor};
use serde_json::{Value, json};

use crate::input::{Source, safetensors_destination};
use crate::session::{Session, Summary};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Write `h` and `tau` to this safetensors file
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The form of the result
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    #[command(flatten)]
    bound: Bound,
    /// Measure the errors in f64, and fail if they pass the bound
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Mode {
    /// LAPACK's H and tau
    #[default]
    Compact,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Bound {
    /// The error bound to meet: full is LAPACK's class, and fast about three digits
    #[arg(long, default_value_t, value_name = "full|fast")]
    pub(crate) accuracy: Accuracy,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let destination =
            self.output.map(|path| safetensors_destination(&path, "`h` and `tau`")).transpose()?;
        let a = self.source.load()?;
        let [ref leading @ .., rows, columns] = a.shape[..] else {
            bail!("QR needs a matrix or a batch of them, but {:?} has shape {:?}", a.name, a.shape);
        };
        let shape = Shape::new(leading.iter().product(), rows, columns);
        let spoiled =
            a.data.chunks((rows * columns).max(1)).position(|matrix| matrix.iter().any(|x| !x.is_finite()));
        if let Some(index) = spoiled {
            log::warn!("matrix {index} holds NaN or Inf, and so will its result");
        }
        let (Mode::Compact, accuracy) = (self.mode, self.bound.accuracy);
        let options = Options::default().with_accuracy(accuracy);

        let device = session.open(|| Device::for_qr(shape))?;
        let mut summary = Summary::new(session, &device);
        summary.add("shape", shape, a.shape.clone());
        let factors = summary.timed(|| device.qr(&a.data, shape, &options))?;
        let errors = self.check.then(|| measure(shape, &a.data, &factors.h, &factors.tau));
        let passed = errors.is_none_or(|errors| errors.meets(accuracy));
        if let Some(errors) = errors {
            summary.add(
                "check",
                format_args!("{}: {errors}", if passed { "passed" } else { "FAILED" }),
                to_json(&errors, accuracy),
            );
        }
        if let Some(destination) = destination.filter(|_| passed) {
            destination.write(&[
                Tensor::new("h", DataType::F32, &a.shape, cast_slice(&factors.h))?,
                Tensor::new(
                    "tau",
                    DataType::F32,
                    &[leading, &[shape.reflectors()]].concat(),
                    cast_slice(&factors.tau),
                )?,
            ])?;
            summary.wrote(destination.path());
        }
        summary.finish();
        ensure!(passed, "the result is outside the error bound, and was not written");
        Ok(())
    }
}

pub(crate) fn to_json(errors: &Errors, accuracy: Accuracy) -> Value {
    json!({
        "passed": errors.meets(accuracy),
        "column_eps": errors.column,
        "orthogonality_eps": errors.orthogonality,
        "bound_eps": errors.bound,
        "one_norm_share": errors.one_norm_share,
    })
}
