//! `kernwright eigh`.

use std::path::PathBuf;

use anyhow::Result;
use kernwright::Device;
use kernwright::dense::{Operation, Real, Triangle};
use kernwright::eigh::Eigh;
use kernwright::gpu_core::ElementType;
use kernwright_conformance::eigh::measure::{Errors, bound, errors};
use kernwright_tensor_io::Destination;
use serde_json::{Value, json};

use crate::batches::{Batch, perform};
use crate::input::Source;
use crate::numbers::{Number, Precision};
use crate::output::destination_of_several;
use crate::session::{Session, Summary};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Write `eigenvalues` and `eigenvectors` to this safetensors or npz file; the values alone may go to npy
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Read the upper triangle, and not the lower
    #[arg(long)]
    upper: bool,
    /// Give the eigenvalues alone
    #[arg(long)]
    values_only: bool,
    #[command(flatten)]
    precision: Precision,
    /// Measure the errors in f64, and fail if they pass the bound
    #[arg(long)]
    check: bool,
}

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let destination = self.output.as_ref().map(|path| match self.values_only {
            true => Ok(Destination::new(path)?),
            false => destination_of_several(path, "the eigenvalues and eigenvectors"),
        });
        let (destination, file) = (destination.transpose()?, self.source.open(self.output.as_ref())?);
        let a = self.source.tensor(&file)?;
        match self.precision.of(&[&a]) {
            ElementType::F64 => self.solve::<f64>(session, &Batch::of(&a)?, destination),
            _ => self.solve::<f32>(session, &Batch::of(&a)?, destination),
        }
    }

    fn solve<T: Number + Real>(
        &self,
        session: &Session,
        a: &Batch<T>,
        destination: Option<Destination>,
    ) -> Result<()> {
        let (triangle, n) = (if self.upper { Triangle::Upper } else { Triangle::Lower }, a.shape.rows);
        let eigh = Eigh::new(a.shape).with_triangle(triangle).with_element(T::ELEMENT);
        // The values cannot be checked without their vectors.
        let eigh = if self.values_only && !self.check { eigh.values_only() } else { eigh };
        eigh.check()?;
        let device = session.open(|| Device::for_operation(&eigh))?;
        let mut summary = Summary::new(session, &device);
        summary.add(
            "shape",
            format_args!("{} in {}", a.shape, T::ELEMENT),
            [&a.leading[..], &[n, n]].concat(),
        );
        let arrays = summary.timed(|| perform(&device, &eigh, &[&a.data], &Default::default()))?.arrays;

        if self.check {
            let errors = worst_errors(n, triangle, &a.data, &arrays[0], &arrays[1]);
            let (text, json) = described(errors, n);
            summary.checked(errors.are_within_bound(n), text, json);
        }
        if let Some(destination) = destination.filter(|_| summary.may_write()) {
            let mut tensors = vec![a.result("eigenvalues", &[n], &arrays[0])?];
            if !self.values_only {
                tensors.push(a.result("eigenvectors", &[n, n], &arrays[1])?);
            }
            destination.write(&tensors)?;
            summary.wrote(destination.path());
        }
        summary.finish()
    }
}

/// Those of a batch of row-major matrices of order `n`.
pub(crate) fn worst_errors<T: Real>(
    n: usize,
    triangle: Triangle,
    a: &[T],
    values: &[T],
    vectors: &[T],
) -> Errors {
    let of_matrix = |((a, values), vectors): ((&[T], _), _)| {
        let place = |at: usize| if triangle == Triangle::Upper { at % n * n + at / n } else { at };
        errors(&(0..n * n).map(|at| a[place(at)].into()).collect::<Vec<_>>(), values, vectors)
    };
    let side = n.max(1);
    let matrices = a.chunks(side * side).zip(values.chunks(side)).zip(vectors.chunks(side * side));
    matrices.map(of_matrix).fold(Errors::default(), Errors::max)
}

/// In words, and as JSON.
pub(crate) fn described(errors: Errors, n: usize) -> (String, Value) {
    let (Errors { residual, orthogonality, .. }, bound) = (errors, bound(n));
    (
        format!("residual {residual:.1} and orthogonality {orthogonality:.1}, of {bound:.0} eps"),
        json!({
            "passed": errors.are_within_bound(n),
            "residual_eps": residual,
            "orthogonality_eps": orthogonality,
            "bound_eps": bound,
        }),
    )
}
