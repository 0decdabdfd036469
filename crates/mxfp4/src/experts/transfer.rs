//! Takes experts' host data to a device and back.

use gpu_core::{Backend, Buffer, Result, View};

use super::epilogue::{Projection, SwiGlu};
use super::prepared::{Grouped, Layer};
use super::problem::{GroupedProblem, LayerProblem, Routed};
use crate::{Activations, DeviceMatrix, Element, MatrixView};

/// The grouped multiplication of host data, on a device.
pub fn grouped<B: Backend, T: Element, C: Element>(
    backend: &B,
    a: &[T],
    counts: &[usize],
    projection: Projection<'_>,
    activations: Activations,
    swiglu: Option<SwiGlu>,
) -> Result<Vec<C>> {
    let (problem, mut c) = GroupedProblem::of_host_data(a, counts, projection, activations, swiglu)?;
    let (grouped, weights) = (Grouped::prepare(backend, problem)?, Uploaded::new(backend, projection)?);
    let counts = Buffer::from_slice(backend, &counts.iter().map(|&count| count as i32).collect::<Vec<_>>())?;
    let (a, result) = (Buffer::from_slice(backend, a)?, Buffer::new(backend, size_of_val(&c[..]) as u64)?);
    let scratch = Buffer::new(backend, grouped.scratch_bytes())?;
    grouped.run(
        &mut backend.stream(),
        problem.rows,
        (a.view(), Some(counts.view())),
        weights.views(),
        result.view(),
        scratch.view(),
    )?;
    result.view().read(&mut c)?;
    Ok(c)
}

/// A layer on host data, on a device. `weights` are those of up and down.
pub fn layer<B: Backend, T: Element, Y: Element>(
    backend: &B,
    routed: Routed<&[T], &[i32], &[f32]>,
    top_k: usize,
    weights: [Projection<'_>; 2],
    activations: Activations,
    swiglu: SwiGlu,
) -> Result<Vec<Y>> {
    let (problem, mut y) = LayerProblem::of_host_data(routed, top_k, weights, activations, swiglu)?;
    let (layer, up, down) = (
        Layer::prepare(backend, problem)?,
        Uploaded::new(backend, weights[0])?,
        Uploaded::new(backend, weights[1])?,
    );
    let (x, ids, gates) = (
        Buffer::from_slice(backend, routed.x)?,
        Buffer::from_slice(backend, routed.ids)?,
        Buffer::from_slice(backend, routed.gates)?,
    );
    let (result, scratch) =
        (Buffer::new(backend, size_of_val(&y[..]) as u64)?, Buffer::new(backend, layer.scratch_bytes())?);
    let routed = Routed { x: x.view(), ids: ids.view(), gates: gates.view() };
    layer.run(
        &mut backend.stream(),
        problem.tokens,
        routed,
        [up.views(), down.views()],
        result.view(),
        scratch.view(),
    )?;
    result.view().read(&mut y)?;
    Ok(y)
}

/// A [`Projection`] that has been copied to a device.
struct Uploaded<B: Backend> {
    weights: DeviceMatrix<B>,
    bias: Option<Buffer<B>>,
}

impl<B: Backend> Uploaded<B> {
    fn new(backend: &B, Projection { weights, bias }: Projection<'_>) -> Result<Self> {
        let bias = bias.map(|bias| Buffer::from_slice(backend, bias)).transpose()?;
        Ok(Self { weights: DeviceMatrix::upload(backend, weights)?, bias })
    }

    fn views(&self) -> (MatrixView<'_, B>, Option<View<'_, B>>) {
        (self.weights.view(), self.bias.as_ref().map(Buffer::view))
    }
}
