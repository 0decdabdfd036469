//! Runs cases on the host implementations.

use bytemuck::{cast_slice, cast_vec, pod_collect_to_vec};
use gpu_core::ElementType;
use half::{bf16, f16};
use kernwright_mxfp4::experts::{GroupedProblem, LayerProblem, Projection, Routed};
use kernwright_mxfp4::{self as mxfp4, Activations, Layout, Matrix, Quantizer};
use kernwright_qr as qr;

use crate::dense_operation::DenseOperation;
use crate::stack::Stack;
use crate::suite::Checked;
use crate::target::{Target, Way};
use crate::values::{POISON, decode, encode};

pub(crate) struct OnHost;

fn floats(bytes: &[u8], element: ElementType) -> Vec<f32> {
    decode(bytes, element).into_iter().map(|x| x as f32).collect()
}

fn bias_of(stack: &Stack, element: Option<ElementType>) -> Option<Vec<f32>> {
    Some(floats(stack.bias.as_deref()?, element?))
}

/// Evaluates `$body` with `$type` as the 4-bit crate's type for an `$element`.
macro_rules! with_type {
    ($element:expr, $type:ident => $body:expr) => {
        match $element {
            ElementType::Bf16 => {
                type $type = bf16;
                $body
            }
            ElementType::F16 => {
                type $type = f16;
                $body
            }
            _ => {
                type $type = f32;
                $body
            }
        }
    };
}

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

    fn perform(&self, operation: DenseOperation, _: &Way, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        operation.on_host(inputs)
    }

    fn quantize(
        &self,
        values: &[u8],
        element: ElementType,
        [rows, k]: [usize; 2],
        quantizer: Quantizer,
    ) -> Checked<Matrix<'static>> {
        Ok(
            with_type!(element, T => mxfp4::host::quantize_to::<T>(&pod_collect_to_vec(values), rows, k, quantizer))?,
        )
    }

    fn dequantize(&self, matrix: &Matrix<'_>, element: ElementType) -> Checked<Vec<u8>> {
        Ok(with_type!(element, T => cast_slice(&mxfp4::host::dequantize::<T>(matrix)).to_vec()))
    }

    fn convert(&self, matrix: &Matrix<'_>, layout: Layout) -> Checked<Matrix<'static>> {
        Ok(mxfp4::host::convert(matrix, layout)?)
    }

    /// On the host the counts must add up, so they are first brought into line as a device does.
    fn grouped(&self, problem: &GroupedProblem, a: &[u8], counts: &[u8], stack: &Stack) -> Checked<Vec<u8>> {
        let (mut left, bias) = (problem.rows, bias_of(stack, problem.epilogue.bias));
        let take = |count: f64| Some(left.min(count as usize)).inspect(|count| left -= count);
        let counts: Vec<_> = decode(counts, problem.counts).into_iter().filter_map(take).collect();
        let (a, projection) = (
            &a[..2 * (problem.rows - left) * problem.weights.columns()],
            Projection { weights: &stack.weights, bias: bias.as_deref() },
        );
        let (activations, swiglu) = (problem.activations, problem.epilogue.swiglu);
        let mut c: Vec<f32> = with_type!(activations.element(), T => {
            mxfp4::host::grouped::<T, _>(&pod_collect_to_vec(a), &counts, projection, activations, swiglu)?
        });
        c.resize(problem.rows * problem.epilogue.columns(problem.weights), 0.0);
        Ok(encode(&decode(cast_slice(&c), ElementType::F32), problem.epilogue.output))
    }

    fn layer(
        &self,
        problem: &LayerProblem,
        [x, ids, gates]: [&[u8]; 3],
        stacks: &[Stack; 2],
    ) -> Checked<Vec<u8>> {
        let gates = floats(gates, problem.gates);
        let ids: Vec<_> = decode(ids, problem.ids).into_iter().map(|id| id as i32).collect();
        let biases = [0, 1].map(|i| bias_of(&stacks[i], problem.biases[i]));
        let weights = [0, 1].map(|i| Projection { weights: &stacks[i].weights, bias: biases[i].as_deref() });
        let (ids, gates, LayerProblem { top_k, activations, swiglu, .. }) = (&ids[..], &gates[..], *problem);
        let y: Vec<f32> = with_type!(activations.element(), T => {
            let routed = Routed { x: &pod_collect_to_vec::<_, T>(x)[..], ids, gates };
            mxfp4::host::layer(routed, top_k, weights, activations, swiglu)?
        });
        Ok(encode(&decode(cast_slice(&y), ElementType::F32), problem.output))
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
        bias: &[u16],
    ) -> Checked<Vec<u16>> {
        // On the host, a bias is the epilogue of a single expert.
        fn multiply<T: mxfp4::Element>(
            problem: &mxfp4::Problem,
            m: usize,
            a: &[u16],
            weights: &Matrix<'_>,
            bias: &[u16],
        ) -> Checked<Vec<u16>> {
            let bias: Vec<f32> = cast_slice::<_, T>(bias).iter().map(|&x| x.into()).collect();
            let projection = Projection { weights, bias: Some(&bias) };
            Ok(cast_vec(match problem.bias {
                true => {
                    mxfp4::host::grouped::<T, T>(cast_slice(a), &[m], projection, problem.activations, None)?
                }
                false => mxfp4::host::matmul::<T>(cast_slice(a), m, weights, problem.activations)?,
            }))
        }
        match problem.activations {
            Activations::F16 => multiply::<f16>(problem, m, a, weights, bias),
            _ => multiply::<bf16>(problem, m, a, weights, bias),
        }
    }
}
