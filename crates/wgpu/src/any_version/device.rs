//! Opens a device.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use gpu_core::{Capabilities, Identity, KernelCache, MatrixUnit, Result};

use super::adapters::{adapter, adapters, identity};
use super::capabilities::{MATRICES, describe};
use super::context::Context;
use super::error::no_device;
use super::lending::features;
use super::pipeline::Pipeline;
use super::uniforms::Arena;
use super::wgpu;

/// A wgpu device and its queue. Clones share both.
#[derive(Clone)]
pub struct Wgpu(pub(crate) Arc<Device>);

pub(crate) struct Device {
    pub(crate) context: Context,
    pub(crate) capabilities: Capabilities,
    pub(crate) pipelines: KernelCache<Pipeline>,
    pub(crate) uniforms: Arena,
    /// When the last timing ended.
    pub(crate) last_timed: Mutex<Option<Instant>>,
}

impl Wgpu {
    /// The adapters of this machine in the order that [`open`](Self::open) numbers them: discrete
    /// GPUs first and software last. Having none is an error that says what to install.
    pub fn devices() -> Result<Vec<Identity>> {
        Ok(adapters()?.iter().map(|adapter| identity(&adapter.get_info())).collect())
    }

    /// Opens adapter `index` with the highest limits that it offers, and with the optional features that
    /// kernels can use: f64, f16, subgroups and cooperative matrices.
    pub fn open(index: usize) -> Result<Self> {
        let adapter = adapter(index)?;
        Self::request(&adapter, adapter.limits(), features(&adapter))
    }

    /// Opens adapter `index` with WebGPU's default limits, as the weakest device has them.
    pub fn open_minimal(index: usize) -> Result<Self> {
        Self::request(&adapter(index)?, wgpu::Limits::default(), wgpu::Features::empty())
    }

    /// Its device, for work of your own on the same buffers.
    pub fn device(&self) -> &wgpu::Device {
        &self.0.context.device
    }

    /// The queue that its own stream submits to.
    pub fn queue(&self) -> &wgpu::Queue {
        &self.0.context.queue
    }

    fn request(
        adapter: &wgpu::Adapter,
        required_limits: wgpu::Limits,
        required_features: wgpu::Features,
    ) -> Result<Self> {
        let wanted = wgpu::DeviceDescriptor {
            label: Some("kernwright"),
            required_limits,
            required_features,
            // SAFETY: the one such feature that is asked for is cooperative matrices, in a shape that the adapter lists.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&wanted))
            .map_err(|error| no_device(format!("{} did not open: {error}", adapter.get_info().name)))?;
        Ok(Self::on_device(device, queue, required_features.contains(MATRICES)))
    }

    /// Only an adapter can say whether it `has_matrices` of the right shape.
    pub(crate) fn on_device(device: wgpu::Device, queue: wgpu::Queue, has_matrices: bool) -> Self {
        let (mut capabilities, limits) = (describe(&device), device.limits());
        capabilities.matrix_units.extend(has_matrices.then_some(MatrixUnit::Cooperative));
        Self(Arc::new(Device {
            context: Context { device, queue, limits },
            capabilities,
            pipelines: KernelCache::default(),
            uniforms: Arena::default(),
            last_timed: Mutex::default(),
        }))
    }
}

impl std::fmt::Debug for Wgpu {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Wgpu({})", self.0.capabilities.identity.name)
    }
}
