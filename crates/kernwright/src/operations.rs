//! Any dense operation on host data.

use gpu_core::{Error, Result};
use kernwright_dense::{Element, Field, Operation, Outputs, TriangularSolve};

use crate::Device;
use crate::device::dispatch;

impl Device {
    /// Where `operation` ends soonest: as [`for_job`](Self::for_job), or the host if that cannot run it.
    pub fn for_operation(operation: &impl Operation) -> Self {
        Self::for_job(operation.operations()).or_host_for(operation)
    }

    /// This device, or the host if this one [cannot run](kernwright_dense::check_on) `operation`.
    #[must_use]
    pub fn or_host_for(self, operation: &impl Operation) -> Self {
        // Any other error is the operation's own, and running it says so.
        let checked = self.capabilities().map(|caps| kernwright_dense::check_on(operation, caps));
        let Some(Err(Error::Unsupported(reason))) = checked else { return self };
        log::info!("the host serves: {reason}");
        Self::Host
    }

    /// The X of a triangular `solve`, on this device.
    pub fn solve_triangular<T: Field>(&self, solve: &TriangularSolve, a: &[T], b: &[T]) -> Result<Vec<T>> {
        Ok(self.execute(solve, &[a, b], &())?.arrays.remove(0))
    }

    /// Runs `operation` on this device, in the type of its `inputs`.
    #[cfg_attr(not(any(feature = "cuda", feature = "hip", feature = "wgpu")), allow(unused_variables))]
    pub fn execute<O: Operation, T: Element>(
        &self,
        operation: &O,
        inputs: &[&[T]],
        options: &O::Options,
    ) -> Result<Outputs<T::Worked>> {
        dispatch!(
            self,
            |gpu| kernwright_dense::perform(gpu, operation, inputs, options),
            kernwright_dense::host::perform(operation, inputs)
        )
    }
}
