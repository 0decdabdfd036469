//! `kernwright lstsq`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kernwright::Device;
use kernwright::gpu_core::ElementType;
use kernwright::qr::{Fit, Options, Routine, Shape, Status};
use kernwright_tensor_io::{DataType, Destination, FileFormat, Tensor};
use serde_json::json;

use crate::batches::{Batch, Float, Precision, perform, values};
use crate::input::{open, select, select_beside};
use crate::session::{Session, Summary, Usage};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A, of shape [.., m, n]
    a: PathBuf,
    /// B, of shape [.., m, k] or [.., m]
    b: PathBuf,
    /// Write `x` to this file; safetensors also gets `residuals` and `status`
    #[arg(short, long, value_name = "X")]
    output: PathBuf,
    /// The tensors to take, where a file holds several: give A's, and then again for B's
    #[arg(long, value_name = "NAME")]
    tensor: Vec<String>,
    /// Minimise |A x - b|^2 plus this times |x|^2
    #[arg(long, default_value_t = 0.0)]
    ridge: f64,
    /// Refuse a matrix whose scaled columns have a reciprocal condition number below this
    #[arg(long)]
    rcond: Option<f64>,
    #[command(flatten)]
    precision: Precision,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        ensure!(self.tensor.len() <= 2, Usage("give --tensor at most twice".into()));
        let (destination, files) = (
            Destination::new(&self.output)?,
            [open(&self.a, Some(&self.output))?, open(&self.b, Some(&self.output))?],
        );
        let a = select(&files[0], self.tensor.first().map(String::as_str))?;
        let b = select_beside(&files[1], self.tensor.get(1).map(String::as_str), &files[0], a.name())?;
        match self.precision.of(&[&a, &b]) {
            ElementType::F64 => self.solve::<f64>(session, &Batch::of(&a)?, &b, &destination),
            _ => self.solve::<f32>(session, &Batch::of(&a)?, &b, &destination),
        }
    }

    fn solve<T: Float>(
        &self,
        session: &Session,
        a: &Batch<T>,
        b: &Tensor<'_>,
        destination: &Destination,
    ) -> Result<()> {
        let rows = [&a.leading[..], &[a.shape.rows]].concat();
        let Some(last @ ([] | [_])) = b.shape().strip_prefix(&rows[..]) else {
            bail!("B must have shape {rows:?}, or that with one more axis, but has {:?}", b.shape());
        };
        let mut fit = Fit::default().with_ridge(self.ridge);
        fit.rcond = self.rcond;
        let routine = Routine::lstsq(a.shape, Shape { columns: last.iter().product(), ..a.shape }, fit)
            .with_element(T::TYPE);
        let (device, b) = (session.open(|| Device::for_routine(&routine))?, values(b)?);
        let mut summary = Summary::new(session, &device);
        summary.add(
            "shape",
            format_args!("{} in {}", a.shape, T::TYPE),
            [&rows[..], &[a.shape.columns]].concat(),
        );
        let (arrays, status) =
            summary.timed(|| perform(&device, &routine, &[&a.data, &b], &Options::default()))?;

        let count = |kind| status.iter().filter(|&&status| status == kind).count();
        let [solved, ill, spoiled] = [Status::Solved, Status::IllConditioned, Status::NotFinite].map(count);
        let worst = arrays[1].iter().map(|&x| x.into()).fold(f64::NAN, f64::max);
        summary.add(
            "solved",
            format_args!("{solved} of {}; the largest residual is {worst:.6e}", status.len()),
            json!({ "count": solved, "ill_conditioned": ill, "not_finite": spoiled, "largest_residual": worst }),
        );
        let codes: Vec<_> = status.iter().flat_map(|&status| (status as i32).to_le_bytes()).collect();
        let tensors = [
            a.result("x", &[&[a.shape.columns], last].concat(), &arrays[0])?,
            a.result("residuals", last, &arrays[1])?,
            Tensor::new("status", DataType::I32, &a.leading, codes)?,
        ];
        // With nothing solved there is nothing worth replacing an earlier file.
        if solved > 0 || status.is_empty() {
            destination.write(&tensors[..if destination.format() == FileFormat::Npy { 1 } else { 3 }])?;
            summary.wrote(destination.path());
        }
        summary.finish();
        let Some(first) = status.iter().position(|&status| status != Status::Solved) else { return Ok(()) };
        bail!(
            "{ill} matrices are ill-conditioned and {spoiled} are not finite, the first being matrix {first}; their x is NaN{}",
            if ill > 0 { ". --ridge, --dtype f64 or a smaller --rcond may help" } else { "" }
        )
    }
}
