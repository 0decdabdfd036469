//! `kernwright qr`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kernwright::Device;
use kernwright::gpu_core::ElementType;
use kernwright::qr::{self, Accuracy, Options, Outputs, Routine};
use kernwright_conformance::qr::{Errors, measure_any, measure_any_explicit};
use kernwright_tensor_io::{Destination, FileFormat, Tensor};
use serde_json::{Value, json};

use crate::batches::{Batch, perform, shape_of};
use crate::input::{Source, matrices};
use crate::numbers::{Number, Precision, in_type};
use crate::output::destination_of_several;
use crate::session::{Session, Summary, Usage};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    source: Source,
    /// Factor every matrix of the file, into `NAME.h` and `NAME.tau` or `NAME.q` and `NAME.r`
    #[arg(long, conflicts_with_all = ["tensor", "random"])]
    all: bool,
    /// Write the result to this safetensors or npz file; R alone may go to npy
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// The form of the result, where k is the lesser of m and n
    #[arg(long, value_enum, default_value = "compact")]
    mode: Mode,
    /// Choose the signs of Q and R so that R's diagonal is not negative
    #[arg(long)]
    nonnegative: bool,
    /// Factor A P, with the longest columns first, and write its `permutation` and `rank` too
    #[arg(long)]
    pivot: bool,
    /// The rank counts the columns whose reciprocal condition number is above this
    #[arg(long, requires = "pivot")]
    rcond: Option<f64>,
    #[command(flatten)]
    precision: Precision,
    #[command(flatten)]
    bound: Bound,
    /// Measure the errors in f64, and fail if they pass the bound
    #[arg(long)]
    check: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// LAPACK's `h` and `tau`
    Compact,
    /// `q` of m x k, and `r` of k x n
    Reduced,
    /// `q` of m x m, and `r` of m x n
    Complete,
    /// `r` alone
    R,
}

#[derive(Clone, Copy, clap::Args)]
pub(crate) struct Bound {
    /// The error bound to meet: full is LAPACK's class, and fast about three digits
    #[arg(long, default_value_t, value_name = "full|fast")]
    pub(crate) accuracy: Accuracy,
}

/// What one tensor gave.
type Factored = (Vec<Tensor<'static>>, Option<Errors>);

impl Arguments {
    pub(crate) fn run(self, session: &Session) -> Result<()> {
        for (is_given, flag) in [(self.nonnegative, "--nonnegative"), (self.pivot, "--pivot")] {
            ensure!(
                !is_given || self.mode != Mode::Compact,
                Usage(format!("{flag} needs --mode reduced, complete or r"))
            );
        }
        let destination = self.output.as_ref().map(|path| match self.mode {
            Mode::R if !self.all && !self.pivot => Ok(Destination::new(path)?),
            _ => destination_of_several(path, "the factors"),
        });
        let (destination, file) = (destination.transpose()?, self.source.open(self.output.as_ref())?);
        let tensors = match &file {
            Some(file) if self.all => {
                matrices(file).into_iter().map(|name| file.tensor(name)).collect::<Result<_, _>>()?
            }
            _ => vec![self.source.tensor(&file)?],
        };
        let routines =
            tensors.iter().map(|a| Ok(self.routine(shape_of(a)?).with_element(self.precision.of(&[a]))));
        let routines = routines.collect::<Result<Vec<_>>>()?;
        if let Some(destination) =
            destination.as_ref().filter(|destination| destination.format() == FileFormat::Safetensors)
        {
            ensure!(
                routines.iter().all(|routine| routine.worked() != ElementType::ComplexF64),
                Usage(format!(
                    "safetensors has no complex128, so {} must end in .npz",
                    destination.path().display()
                ))
            );
        }
        let largest = routines.iter().max_by(|a, b| a.operations().total_cmp(&b.operations()));
        let largest = largest.ok_or_else(|| anyhow::anyhow!("the file holds no matrix"))?;
        let device = session.open(|| routines.iter().fold(Device::for_routine(largest), Device::or_host))?;

        let (mut summary, accuracy) = (Summary::new(session, &device), self.bound.accuracy);
        match &tensors[..] {
            [a] => summary.add("shape", format_args!("{} in {}", shape_of(a)?, largest.worked()), a.shape()),
            all => summary.add("tensors", all.len(), all.len()),
        }
        let factor = |(a, routine): (_, &Routine)| {
            in_type!(routine.worked(), |T| self.factor::<T>(&device, a, routine))
        };
        let (results, errors): (Vec<_>, Vec<_>) =
            summary.timed(|| tensors.iter().zip(&routines).map(factor).collect::<Result<_>>())?;
        if let Some(errors) = errors.into_iter().flatten().reduce(Errors::worse) {
            summary.checked(errors.meets(accuracy), errors, to_json(&errors, accuracy));
        }
        if let Some(destination) = destination.filter(|_| summary.may_write()) {
            destination.write(&results.into_iter().flatten().collect::<Vec<_>>())?;
            summary.wrote(destination.path());
        }
        summary.finish()
    }

    fn routine(&self, shape: qr::Shape) -> Routine {
        let mode = match self.mode {
            Mode::Compact => return Routine::geqrf(shape),
            Mode::Complete => qr::Mode::Complete,
            // R cannot be checked without Q.
            Mode::R if !self.check => qr::Mode::R,
            Mode::R | Mode::Reduced => qr::Mode::Reduced,
        };
        let form = if self.nonnegative { mode.nonnegative() } else { mode.into() };
        if self.pivot { Routine::pivoted_qr(shape, form, self.rcond) } else { Routine::qr(shape, form) }
    }

    fn factor<T: Number>(&self, device: &Device, a: &Tensor<'_>, routine: &Routine) -> Result<Factored> {
        let mut a = Batch::<T>::of(a)?;
        let Outputs { arrays, integers, .. } =
            perform(device, routine, &[&a.data], &Options::default().with_accuracy(self.bound.accuracy))?;
        let prefix = if self.all { format!("{}.", a.name) } else { String::new() };
        let mut results = a.results(&prefix, routine, &arrays)?.split_off(usize::from(self.mode == Mode::R));
        if let [permutations, ranks] = &integers[..] {
            results.push(a.integers(&format!("{prefix}permutation"), &[a.shape.columns], permutations)?);
            results.push(a.integers(&format!("{prefix}rank"), &[], ranks)?);
            a.data = permuted(&a, permutations);
        }
        let measure = if self.mode == Mode::Compact { measure_any } else { measure_any_explicit };
        Ok((results, self.check.then(|| measure(a.shape, &a.data, &arrays[0], &arrays[1]))))
    }
}

/// A P, which is what the factors are checked against.
fn permuted<T: Number>(Batch { shape, data, .. }: &Batch<T>, permutations: &[i32]) -> Vec<T> {
    let entry = |at: usize| {
        let (row, column) = (at / shape.columns, at % shape.columns);
        data[row * shape.columns + permutations[row / shape.rows * shape.columns + column] as usize]
    };
    (0..data.len()).map(entry).collect()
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
