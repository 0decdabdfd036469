//! Mixtures of experts on host data.

use gpu_core::Result;
use kernwright_mxfp4::experts::{Projection, Routed, SwiGlu};
use kernwright_mxfp4::{self as mxfp4, Activations, Element};

use crate::Device;
use crate::device::dispatch;

impl Device {
    /// Multiplies the rows `a`, of which each expert has its count, as a
    /// [`GroupedProblem`](mxfp4::experts::GroupedProblem) describes.
    pub fn grouped<T: Element, C: Element>(
        &self,
        a: &[T],
        counts: &[usize],
        projection: Projection<'_>,
        activations: Activations,
        swiglu: Option<SwiGlu>,
    ) -> Result<Vec<C>> {
        dispatch!(
            self,
            |gpu| mxfp4::experts::grouped(gpu, a, counts, projection, activations, swiglu),
            mxfp4::host::grouped(a, counts, projection, activations, swiglu)
        )
    }

    /// Runs a layer of experts, as a [`LayerProblem`](mxfp4::experts::LayerProblem) describes. `weights` are those
    /// of up and down.
    pub fn expert_layer<T: Element, Y: Element>(
        &self,
        routed: Routed<&[T], &[i32], &[f32]>,
        top_k: usize,
        weights: [Projection<'_>; 2],
        activations: Activations,
        swiglu: SwiGlu,
    ) -> Result<Vec<Y>> {
        dispatch!(
            self,
            |gpu| mxfp4::experts::layer(gpu, routed, top_k, weights, activations, swiglu),
            mxfp4::host::layer(routed, top_k, weights, activations, swiglu)
        )
    }
}
