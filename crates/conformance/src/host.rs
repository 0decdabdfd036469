//! Runs cases on the host implementations.

use bytemuck::{cast_slice, cast_vec, pod_collect_to_vec};
use gpu_core::ElementType;
use half::{bf16, f16};
use kernwright_mxfp4::{self as mxfp4, Activations, Layout, Matrix, ScaleRule};
use kernwright_qr as qr;

use crate::suite::Checked;
use crate::target::{POISON, Target, Way};

pub(crate) struct OnHost;

impl Target for OnHost {
    fn qr_ways(&self, _: &qr::Problem, accuracy: qr::Accuracy) -> Vec<Way> {
        vec![Way { accuracy, ..Way::default() }]
    }

    fn geqrf(&self, problem: &qr::Problem, _: &Way, a: &[f32]) -> Checked<(Vec<f32>, Vec<f32>)> {
        let poisoned = |count| vec![f32::from_ne_bytes([POISON; 4]); count];
        let mut h =
            problem.output.map_or_else(|| a.to_vec(), |strides| poisoned(strides.span(problem.shape)));
        let mut tau = poisoned(problem.shape.batch * problem.shape.reflectors());
        qr::host::geqrf(problem, problem.output.map(|_| a), &mut h, &mut tau)?;
        Ok((h, tau))
    }

    fn perform(&self, routine: &qr::Routine, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        fn typed<T: qr::Scalar>(routine: &qr::Routine, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
            let inputs: Vec<Vec<T>> = inputs.iter().map(|bytes| pod_collect_to_vec(bytes)).collect();
            let outputs = qr::host::perform(routine, &inputs.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            let status = outputs.status.iter().flat_map(|&status| (status as i32).to_ne_bytes()).collect();
            let arrays = outputs.arrays.iter().map(|array| pod_collect_to_vec(array)).chain([status]);
            Ok(arrays.take(routine.outputs().len()).collect())
        }
        match routine.inputs()[0].element {
            ElementType::Bf16 => typed::<bf16>(routine, inputs),
            ElementType::F16 => typed::<f16>(routine, inputs),
            ElementType::F64 => typed::<f64>(routine, inputs),
            _ => typed::<f32>(routine, inputs),
        }
    }

    fn quantize(
        &self,
        values: &[u8],
        element: ElementType,
        [rows, k]: [usize; 2],
        rule: ScaleRule,
    ) -> Checked<Matrix<'static>> {
        Ok(match element {
            ElementType::Bf16 => mxfp4::host::quantize::<bf16>(&pod_collect_to_vec(values), rows, k, rule),
            ElementType::F16 => mxfp4::host::quantize::<f16>(&pod_collect_to_vec(values), rows, k, rule),
            _ => mxfp4::host::quantize::<f32>(&pod_collect_to_vec(values), rows, k, rule),
        }?)
    }

    fn dequantize(&self, matrix: &Matrix<'_>, element: ElementType) -> Checked<Vec<u8>> {
        Ok(match element {
            ElementType::Bf16 => cast_slice(&mxfp4::host::dequantize::<bf16>(matrix)).to_vec(),
            ElementType::F16 => cast_slice(&mxfp4::host::dequantize::<f16>(matrix)).to_vec(),
            _ => cast_slice(&mxfp4::host::dequantize::<f32>(matrix)).to_vec(),
        })
    }

    fn convert(&self, matrix: &Matrix<'_>, layout: Layout) -> Checked<Matrix<'static>> {
        Ok(mxfp4::host::convert(matrix, layout)?)
    }

    fn matmul_ways(&self, _: &mxfp4::Problem) -> Vec<Way> {
        vec![Way::default()]
    }

    fn matmul(
        &self,
        problem: &mxfp4::Problem,
        _: &Way,
        m: usize,
        a: &[u16],
        weights: &Matrix<'_>,
    ) -> Checked<Vec<u16>> {
        Ok(match problem.activations {
            kind @ Activations::F16 => cast_vec(mxfp4::host::matmul::<f16>(cast_slice(a), m, weights, kind)?),
            kind => cast_vec(mxfp4::host::matmul::<bf16>(cast_slice(a), m, weights, kind)?),
        })
    }
}
