//! The operands of `lstsq` and `solve`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kernwright::dense::{Matrices, Shape};
use kernwright_tensor_io::{Destination, Tensor};

use crate::batches::Batch;
use crate::input::{open, select, select_beside};
use crate::numbers::{Number, Precision, in_type, values};
use crate::session::{Session, Summary, Usage};

#[derive(clap::Args)]
pub(crate) struct Operands {
    /// A, of shape [.., m, n]. One of shape [m, n] serves a whole batch of B
    a: PathBuf,
    /// B, of shape [.., m, k] or [.., m]
    b: PathBuf,
    /// Write `x` to this file; safetensors and npz also get any other results
    #[arg(short, long, value_name = "X")]
    pub(crate) output: PathBuf,
    /// The tensors to take, where a file holds several: give A's, and then again for B's
    #[arg(long, value_name = "NAME")]
    tensor: Vec<String>,
    #[command(flatten)]
    precision: Precision,
}

/// A batch of systems.
pub(crate) struct Systems<T> {
    /// It has the batch's leading axes, even if it holds only one matrix.
    pub(crate) a: Batch<T>,
    pub(crate) a_layout: Matrices,
    pub(crate) b: Vec<T>,
    pub(crate) b_shape: Shape,
    /// The axis of the right-hand sides, unless B is vectors.
    pub(crate) sides_axis: Vec<usize>,
}

/// A command that solves them.
pub(crate) trait Solver {
    fn solve<T: Number>(
        &self,
        session: &Session,
        systems: &Systems<T>,
        destination: &Destination,
    ) -> Result<()>;
}

impl Operands {
    pub(crate) fn solve_by(&self, solver: &impl Solver, session: &Session) -> Result<()> {
        ensure!(self.tensor.len() <= 2, Usage("give --tensor at most twice".into()));
        let destination = Destination::new(&self.output)?;
        let files = [open(&self.a, Some(&self.output))?, open(&self.b, Some(&self.output))?];
        let a = select(&files[0], self.tensor.first().map(String::as_str))?;
        let b = select_beside(&files[1], self.tensor.get(1).map(String::as_str), &files[0], a.name())?;
        in_type!(self.precision.of(&[&a, &b]), |T| solver.solve(
            session,
            &Systems::<T>::of(&a, &b)?,
            &destination
        ))
    }
}

impl<T: Number> Systems<T> {
    fn of(a: &Tensor<'_>, b: &Tensor<'_>) -> Result<Self> {
        let mut a = Batch::of(a)?;
        let mut a_layout = Matrices::from(a.shape);
        if let ([], [leading @ .., _, _]) = (&a.leading[..], b.shape()) {
            (a.leading, a.shape.batch) = (leading.into(), leading.iter().product());
            (a_layout.shape, a_layout.strides.matrix) = (a.shape, 0);
        }
        let vector = [&a.leading[..], &[a.shape.rows]].concat();
        let Some(sides_axis @ ([] | [_])) = b.shape().strip_prefix(&vector[..]) else {
            bail!("B must have shape {vector:?}, or that with one more axis, but has {:?}", b.shape());
        };
        let b_shape = Shape { columns: sides_axis.iter().product(), ..a.shape };
        Ok(Self { a, a_layout, b: values(b)?, b_shape, sides_axis: sides_axis.into() })
    }

    /// The data of A and B. An A that serves a batch of none is left out.
    pub(crate) fn inputs(&self) -> [&[T]; 2] {
        [&self.a.data[..self.a_layout.strides.span(self.a_layout.shape)], &self.b]
    }

    pub(crate) fn x(&self, values: &[T]) -> Result<Tensor<'static>> {
        self.a.result("x", &[&[self.a.shape.columns], &self.sides_axis[..]].concat(), values)
    }

    pub(crate) fn describe(&self, summary: &mut Summary<'_>) {
        let Batch { leading, shape, .. } = &self.a;
        summary.add(
            "shape",
            format_args!("{shape} in {}", T::ELEMENT),
            [&leading[..], &[shape.rows, shape.columns]].concat(),
        );
    }
}
