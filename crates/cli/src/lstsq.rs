//! `kernwright lstsq`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kernwright::Device;
use kernwright::qr::{Fit, Options, Outputs, Routine, Status};
use kernwright_tensor_io::{Destination, FileFormat};
use serde_json::json;

use crate::batches::perform;
use crate::input::{open, select};
use crate::numbers::{Number, values};
use crate::session::{Session, Summary};
use crate::systems::{Operands, Solver, Systems};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    operands: Operands,
    /// Minimise |A x - b|^2 plus this times |x|^2
    #[arg(long, default_value_t = 0.0)]
    ridge: f64,
    /// The same, with a ridge for each matrix from this file
    #[arg(long, value_name = "FILE", conflicts_with = "ridge")]
    ridges: Option<PathBuf>,
    /// Give a matrix of deficient rank its solution of least norm, and write each `rank`
    #[arg(long, conflicts_with_all = ["ridge", "ridges"])]
    least_norm: bool,
    /// Refuse a matrix whose scaled columns have a reciprocal condition number below this. With --least-norm, it decides
    /// the rank
    #[arg(long)]
    rcond: Option<f64>,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        self.operands.solve_by(&self, session)
    }

    fn ridges<T: Number>(&self, batch: usize) -> Result<Option<Vec<T>>> {
        let Some(path) = &self.ridges else { return Ok(None) };
        let ridges = values(&select(&open(path, Some(&self.operands.output))?, None)?)?;
        ensure!(ridges.len() == batch, "{batch} matrices need as many ridges, not {}", ridges.len());
        Ok(Some(ridges))
    }
}

impl Solver for Arguments {
    fn solve<T: Number>(
        &self,
        session: &Session,
        systems: &Systems<T>,
        destination: &Destination,
    ) -> Result<()> {
        let (a, ridges) = (&systems.a, self.ridges(systems.a.shape.batch)?);
        let mut fit = Fit::default().with_ridge(self.ridge);
        (fit.rcond, fit.least_norm, fit.ridge_input) = (self.rcond, self.least_norm, ridges.is_some());
        let routine = Routine::lstsq(systems.a_layout, systems.b_shape, fit).with_element(T::ELEMENT);
        let device = session.open(|| Device::for_routine(&routine))?;
        let mut summary = Summary::new(session, &device);
        systems.describe(&mut summary);
        let inputs: Vec<_> = systems.inputs().into_iter().chain(ridges.as_deref()).collect();
        let Outputs { arrays, status, integers, .. } =
            summary.timed(|| perform(&device, &routine, &inputs, &Options::default()))?;

        let count = |kind| status.iter().filter(|&&status| status == kind).count();
        let [solved, ill, spoiled, overflowed] =
            [Status::Solved, Status::IllConditioned, Status::NotFinite, Status::Overflow].map(count);
        let worst = arrays[1].iter().map(|x| x.widened().re).fold(f64::NAN, f64::max);
        summary.add(
            "solved",
            format_args!("{solved} of {}; the largest residual is {worst:.6e}", status.len()),
            json!({
                "count": solved,
                "ill_conditioned": ill,
                "not_finite": spoiled,
                "overflowed": overflowed,
                "largest_residual": worst,
            }),
        );
        let codes: Vec<_> = status.iter().map(|&status| status as i32).collect();
        let mut tensors = vec![systems.x(&arrays[0])?];
        if destination.format() != FileFormat::Npy {
            tensors.push(a.real_parts("residuals", &systems.sides_axis, &arrays[1])?);
            tensors.push(a.integers("status", &[], &codes)?);
            tensors.extend(integers.first().map(|ranks| a.integers("rank", &[], ranks)).transpose()?);
        }
        // With no right-hand side solved there is nothing worth replacing an earlier file.
        if solved > 0 || !worst.is_nan() || status.is_empty() {
            destination.write(&tensors)?;
            summary.wrote(destination.path());
        }
        summary.finish()?;
        let Some(first) = status.iter().position(|&status| status != Status::Solved) else { return Ok(()) };
        bail!(
            "{ill} systems are ill-conditioned, {spoiled} are not finite and {overflowed} have an x too large for {}, the \
             first being matrix {first}; what was not solved is not finite in x{}",
            T::ELEMENT,
            if ill > 0 { ". --least-norm, --ridge, --dtype f64 or a smaller --rcond may help" } else { "" }
        )
    }
}
