//! `kernwright orgqr` and `kernwright ormqr`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use kernwright::Device;
use kernwright::qr::{Options, Product, Routine, Shape};
use kernwright_tensor_io::{Destination, Tensor};

use crate::batches::{Batch, perform, shape_of};
use crate::input::{open, select};
use crate::numbers::{Number, Precision, in_type, values};
use crate::session::{Session, Summary};

#[derive(clap::Args)]
struct Factors {
    /// A file with `h` and `tau`, from any geqrf
    factors: PathBuf,
    /// Write the result to this npy or safetensors file
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    precision: Precision,
}

#[derive(clap::Args)]
pub(crate) struct Orgqr {
    #[command(flatten)]
    factors: Factors,
    /// The columns of Q to form, up to m. The default is the lesser of m and n
    #[arg(long)]
    columns: Option<usize>,
}

#[derive(clap::Args)]
pub(crate) struct Ormqr {
    #[command(flatten)]
    factors: Factors,
    /// The matrices C
    c: PathBuf,
    /// The tensor to take as C, where its file holds several
    #[arg(long, value_name = "NAME")]
    tensor: Option<String>,
    /// Form C Q in place of Q C
    #[arg(long)]
    right: bool,
    /// Multiply by the transpose of Q, conjugated if it is complex
    #[arg(long)]
    transpose: bool,
}

impl Orgqr {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        self.factors.run(session, None, |h, reflectors| {
            Routine::orgqr(h, reflectors, self.columns.unwrap_or(h.reflectors()))
        })
    }
}

impl Ormqr {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        let file = open(&self.c, Some(&self.factors.output))?;
        let c = select(&file, self.tensor.as_deref())?;
        let product = match (self.right, self.transpose) {
            (false, false) => Product::QC,
            (false, true) => Product::QtC,
            (true, false) => Product::CQ,
            (true, true) => Product::CQt,
        };
        let shape = shape_of(&c)?;
        self.factors.run(session, Some(c), |h, reflectors| Routine::ormqr(h, reflectors, shape, product))
    }
}

impl Factors {
    fn run(
        &self,
        session: &Session,
        c: Option<Tensor<'_>>,
        routine: impl Fn(Shape, usize) -> Routine,
    ) -> Result<()> {
        let file = open(&self.factors, Some(&self.output))?;
        let (h, tau) = (file.tensor("h")?, file.tensor("tau")?);
        let (shape, leading) = (shape_of(&h)?, &h.shape()[..h.shape().len() - 2]);
        let Some(&[reflectors]) = tau.shape().strip_prefix(leading) else {
            bail!("`tau` of shape {:?} does not go with `h` of shape {:?}", tau.shape(), h.shape());
        };
        ensure!(
            c.iter().all(|c| c.shape()[..c.shape().len() - 2] == *leading),
            "C must have the leading axes {leading:?} of `h`"
        );
        let inputs: Vec<_> = [&h, &tau].into_iter().chain(&c).collect();
        in_type!(self.precision.of(&inputs), |T| form::<T>(
            session,
            routine(shape, reflectors),
            &inputs,
            &self.output
        ))
    }
}

fn form<T: Number>(session: &Session, routine: Routine, inputs: &[&Tensor<'_>], output: &Path) -> Result<()> {
    let (destination, routine) = (Destination::new(output)?, routine.with_element(T::ELEMENT));
    let (h, others) = (
        Batch::<T>::of(inputs[0])?,
        inputs[1..].iter().map(|input| values(input)).collect::<Result<Vec<_>>>()?,
    );
    let inputs: Vec<_> = [&h.data].into_iter().chain(&others).map(Vec::as_slice).collect();
    let device = session.open(|| Device::for_routine(&routine))?;
    let mut summary = Summary::new(session, &device);
    let arrays = summary.timed(|| perform(&device, &routine, &inputs, &Options::default()))?.arrays;
    destination.write(&h.results("", &routine, &arrays)?)?;
    summary.wrote(destination.path());
    summary.finish()
}
