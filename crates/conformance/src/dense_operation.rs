//! Runs any dense operation on a target. Inputs and outputs pass as their bytes.

use bytemuck::pod_collect_to_vec;
use gpu_core::{Backend, ElementType};
use half::{bf16, f16};
use kernwright_dense::{Array, Complex, Element, Operation, Prepared, TriangularSolve, host};
use kernwright_eigh::Eigh;
use kernwright_qr as qr;
use kernwright_tuning::Tuner;

use crate::guarded::{Guard, Guarded};
use crate::suite::Checked;

/// One of each crate's operations. A trait object will not do, since preparing one is generic over the backend.
pub(crate) enum DenseOperation {
    Qr(qr::Routine),
    TriangularSolve(TriangularSolve),
    Eigh(Eigh),
}

impl From<qr::Routine> for DenseOperation {
    fn from(routine: qr::Routine) -> Self {
        Self::Qr(routine)
    }
}

impl DenseOperation {
    pub(crate) fn outputs(&self) -> Vec<Array> {
        match self {
            Self::Qr(routine) => routine.outputs(),
            Self::TriangularSolve(solve) => solve.outputs(),
            Self::Eigh(eigh) => eigh.outputs(),
        }
    }

    pub(crate) fn on_device<B: Backend>(
        self,
        backend: &B,
        tuner: Tuner,
        candidate: Option<String>,
        inputs: &[&[u8]],
    ) -> Checked<Vec<Vec<u8>>> {
        match self {
            Self::Qr(routine) => {
                let mut options = qr::Options::default().with_tuner(tuner);
                options.candidate = candidate;
                on_device(backend, routine, &options, inputs)
            }
            Self::TriangularSolve(solve) => on_device(backend, solve, &(), inputs),
            Self::Eigh(eigh) => {
                let mut options = kernwright_eigh::Options::default().with_tuner(tuner);
                options.candidate = candidate;
                on_device(backend, eigh, &options, inputs)
            }
        }
    }

    pub(crate) fn on_host(self, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        match self {
            Self::Qr(routine) => on_host(&routine, inputs),
            Self::TriangularSolve(solve) => on_host(&solve, inputs),
            Self::Eigh(eigh) => on_host(&eigh, inputs),
        }
    }
}

fn on_device<B: Backend, O: Operation>(
    backend: &B,
    operation: O,
    options: &O::Options,
    inputs: &[&[u8]],
) -> Checked<Vec<Vec<u8>>> {
    let (taken, given) = (operation.inputs(), operation.outputs());
    let prepared = Prepared::new(backend, operation, options)?;
    let scratch = backend.output("scratch", prepared.scratch_bytes() as usize, 16)?;
    let taken = taken
        .iter()
        .zip(inputs)
        .map(|(array, bytes)| backend.input(array.name, bytes, array.element.bytes()));
    let given = given.iter().map(|array| backend.output(array.name, array.bytes() as usize, 0));
    let (taken, given) = (taken.collect::<Checked<Vec<_>>>()?, given.collect::<Checked<Vec<_>>>()?);
    let [from, to] = [&taken, &given].map(|all| all.iter().map(Guarded::view).collect::<Checked<Vec<_>>>());
    prepared.run(&mut backend.stream(), &from?, &to?, scratch.view()?)?;
    taken.iter().zip(inputs).try_for_each(|(buffer, input)| buffer.expect_unchanged(input))?;
    scratch.content::<u8>()?;
    given.iter().map(Guarded::content).collect()
}

fn on_host(operation: &impl Operation, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
    fn typed<T: Element>(operation: &impl Operation, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        let inputs: Vec<Vec<T>> = inputs.iter().map(|bytes| pod_collect_to_vec(bytes)).collect();
        let outputs = host::perform(operation, &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
        let (mut arrays, mut integers) = (outputs.arrays.iter(), outputs.integers.iter());
        let bytes = |array: Array| match (array.name, array.element) {
            (Array::STATUS, _) => {
                Some(outputs.status.iter().flat_map(|&one| (one as i32).to_ne_bytes()).collect())
            }
            (_, ElementType::I32) => integers.next().map(|values| pod_collect_to_vec(values)),
            _ => arrays.next().map(|values| pod_collect_to_vec(values)),
        };
        Ok(operation.outputs().into_iter().filter_map(bytes).collect())
    }
    match operation.inputs()[0].element {
        ElementType::Bf16 => typed::<bf16>(operation, inputs),
        ElementType::F16 => typed::<f16>(operation, inputs),
        ElementType::F64 => typed::<f64>(operation, inputs),
        ElementType::ComplexF32 => typed::<Complex<f32>>(operation, inputs),
        ElementType::ComplexF64 => typed::<Complex<f64>>(operation, inputs),
        _ => typed::<f32>(operation, inputs),
    }
}
