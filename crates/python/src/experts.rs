//! Mixtures of experts: calls on NumPy arrays, which hold the bits of their values, and plans for a
//! framework's GPU tensors.

use bytemuck::{cast_slice, cast_vec};
use kernwright::Device;
use kernwright::gpu_core::ElementType;
use kernwright::mxfp4::experts::{
    Epilogue, Grouped, GroupedProblem, Layer, LayerProblem, Projection, Routed,
};
use kernwright::mxfp4::{Activations, Matrix, MatrixView, Options, bf16, f16};
use numpy::IntoPyArray;
use pyo3::prelude::*;

use crate::error::exception;
use crate::host::{Input, job};
use crate::lend::{Gpu, Plan, Takes, prepare};
use crate::mxfp4::{Parts, borrow};
use crate::settings::{self, ExpertsName};

/// A plan's tensors for one stack: its codes, scales and bias.
const STACK_INPUTS: usize = 3;
/// A, the counts and a stack. Any tensor scales follow.
const GROUPED_INPUTS: usize = 2 + STACK_INPUTS;
/// x, the ids, the gates and two stacks. Any tensor scales follow.
const LAYER_INPUTS: usize = 3 + 2 * STACK_INPUTS;

/// The shape of prepacked experts, their encoding, their parts and their bias.
type Stack<'py> = ([usize; 3], String, Parts<'py>, Option<Input<'py, f32>>);

fn borrow_stack<'a>(
    (shape, encoding, parts, bias): &'a Stack<'_>,
) -> PyResult<(Matrix<'a>, Option<&'a [f32]>)> {
    Ok((borrow(settings::stack(*shape, encoding), parts)?, bias.as_ref().map(Input::as_slice).transpose()?))
}

/// Evaluates `$job` with `$T` as the type of the input, and gives its result's bits as an array.
macro_rules! typed {
    ($py:expr, $activations:expr, $output:expr, |$T:ident| $job:expr) => {
        match $activations {
            Activations::F16 => typed!(@ $py, $output, $T = f16, $job),
            _ => typed!(@ $py, $output, $T = bf16, $job),
        }
    };
    (@ $py:expr, $output:expr, $T:ident = $input:ty, $job:expr) => {{
        type $T = $input;
        Ok(match $output {
            ElementType::Bf16 => cast_vec::<bf16, u16>($job?).into_pyarray($py).into_any(),
            ElementType::F16 => cast_vec::<f16, u16>($job?).into_pyarray($py).into_any(),
            _ => cast_vec::<f32, u32>($job?).into_pyarray($py).into_any(),
        })
    }};
}

#[pyfunction]
pub(crate) fn grouped<'py>(
    a: Input<'py, u16>,
    counts: Vec<usize>,
    stack: Stack<'py>,
    how: ExpertsName,
    device: Option<&str>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, a, (weights, bias)) = (a.py(), a.as_slice()?, borrow_stack(&stack)?);
    let (activations, swiglu, output) = settings::experts(&how).map_err(exception)?;
    let projection = Projection { weights: &weights, bias };
    let automatic = || Device::for_job(2.0 * a.len() as f64 * weights.format().rows() as f64);
    typed!(py, activations, output, |T| job(py, device, automatic, |device| {
        device.grouped::<T, _>(cast_slice(a), &counts, projection, activations, swiglu)
    }))
}

/// `routed` is x, the ids, the gates and their count for each token.
#[pyfunction]
pub(crate) fn expert_layer<'py>(
    routed: (Input<'py, u16>, Input<'py, i32>, Input<'py, f32>, usize),
    stacks: [Stack<'py>; 2],
    how: ExpertsName,
    device: Option<&str>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, x, ids, gates, top_k) =
        (routed.0.py(), routed.0.as_slice()?, routed.1.as_slice()?, routed.2.as_slice()?, routed.3);
    let stacks = [borrow_stack(&stacks[0])?, borrow_stack(&stacks[1])?];
    let weights = stacks.each_ref().map(|(weights, bias)| Projection { weights, bias: *bias });
    let (activations, swiglu, output) = settings::experts(&how).map_err(exception)?;
    // `up` takes two operations for each weight, and `down` has half as many weights.
    let automatic = || Device::for_job(3.0 * (x.len() * top_k) as f64 * stacks[0].0.format().rows() as f64);
    typed!(py, activations, output, |T| job(py, device, automatic, |device| {
        let routed = Routed { x: cast_slice(x), ids, gates };
        device.expert_layer::<T, _>(routed, top_k, weights, activations, swiglu.unwrap_or_default())
    }))
}

/// The shape of prepacked experts, their encoding, and the type of their bias.
type StackName = ([usize; 3], String, Option<String>);

/// A grouped multiplication of so many rows. It takes A, the counts, the codes, scales and bias, any tensor scales, C and scratch.
#[pyfunction]
pub(crate) fn plan_grouped(
    py: Python<'_>,
    gpu: Gpu,
    rows: usize,
    counts: Option<&str>,
    stack: StackName,
    how: ExpertsName,
) -> PyResult<Plan> {
    let (shape, encoding, bias) = stack;
    prepare!(py, gpu, |backend| {
        let ((activations, swiglu, output), is_counted) = (settings::experts(&how)?, counts.is_some());
        let bias = bias.as_deref().map(settings::element).transpose()?;
        let mut problem = GroupedProblem::new(rows, settings::stack(shape, &encoding)?)
            .with_activations(activations)
            .with_epilogue(Epilogue::new(output).with_bias(bias).with_swiglu(swiglu));
        problem.counts = counts.map_or(Ok(problem.counts), settings::element)?;
        let grouped = Grouped::prepare_with(backend, problem, &Options::default().with_tuner(gpu.tuner()?))?;
        let (is_scaled, room) = (problem.weights.encoding().has_tensor_scales(), grouped.scratch_bytes());
        let inputs = GROUPED_INPUTS + usize::from(is_scaled);
        Plan::of_any_length(
            (backend, &gpu),
            Takes::Packed,
            inputs + 1,
            room,
            move |stream, tensors, scratch| {
                let [a, counts, codes, scales, added]: [_; GROUPED_INPUTS] =
                    std::array::from_fn(|index| tensors[index]);
                let weights = MatrixView::new(codes, scales)
                    .with_tensor_scales(is_scaled.then(|| tensors[GROUPED_INPUTS]));
                grouped.run(
                    stream,
                    rows,
                    (a, is_counted.then_some(counts)),
                    (weights, bias.map(|_| added)),
                    tensors[inputs],
                    scratch,
                )
            },
        )
    })
}

/// A layer of experts. It takes x, the ids and gates, the codes, scales and bias of up and of down, any tensor scales of
/// each, y and scratch.
#[pyfunction]
pub(crate) fn plan_layer(
    py: Python<'_>,
    gpu: Gpu,
    routing: (usize, usize, String, String),
    stacks: [StackName; 2],
    how: ExpertsName,
) -> PyResult<Plan> {
    let ((tokens, top_k, ids, gates), [up, down]) = (routing, stacks);
    prepare!(py, gpu, |backend| {
        let mut problem = LayerProblem::new(
            tokens,
            top_k,
            settings::stack(up.0, &up.1)?,
            settings::stack(down.0, &down.1)?,
        );
        let (activations, swiglu, output) = settings::experts(&how)?;
        let bias = |stack: &StackName| stack.2.as_deref().map(settings::element).transpose();
        (problem.activations, problem.swiglu, problem.output) =
            (activations, swiglu.unwrap_or_default(), output);
        (problem.ids, problem.gates) = (settings::element(&ids)?, settings::element(&gates)?);
        problem.biases = [bias(&up)?, bias(&down)?];
        let layer = Layer::prepare_with(backend, problem, &Options::default().with_tuner(gpu.tuner()?))?;
        let (is_scaled, room) = (problem.up.encoding().has_tensor_scales(), layer.scratch_bytes());
        let inputs = LAYER_INPUTS + 2 * usize::from(is_scaled);
        Plan::of_any_length(
            (backend, &gpu),
            Takes::Packed,
            inputs + 1,
            room,
            move |stream, tensors, scratch| {
                let [x, ids, gates, stacks @ ..]: [_; LAYER_INPUTS] =
                    std::array::from_fn(|index| tensors[index]);
                let weights = [0, 1].map(|which| {
                    let (parts, tensor_scales) =
                        (&stacks[STACK_INPUTS * which..], is_scaled.then(|| tensors[LAYER_INPUTS + which]));
                    (
                        MatrixView::new(parts[0], parts[1]).with_tensor_scales(tensor_scales),
                        problem.biases[which].map(|_| parts[2]),
                    )
                });
                layer.run(stream, tokens, Routed { x, ids, gates }, weights, tensors[inputs], scratch)
            },
        )
    })
}
