//! A device and its queue, with wgpu's errors as results.

use gpu_core::{Error, Extent, Result};
use wgpu::BufferUsages;

use super::error::{driver_error, lost};
use super::wgpu;

/// wgpu copies and binds whole words only.
pub(crate) const WORD: u64 = 4;

/// A wgpu buffer.
pub struct Memory(pub(crate) wgpu::Buffer);

impl Memory {
    pub(crate) fn extent(&self) -> Extent {
        Extent { address: 0, bytes: self.0.size(), writable: true }
    }
}

pub(crate) struct Context {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) limits: wgpu::Limits,
}

impl Context {
    /// Runs `work`, and returns the errors that wgpu would otherwise turn into a panic.
    /// `bytes` is what an out-of-memory error reports.
    pub(crate) fn guarded<T>(
        &self,
        operation: &'static str,
        bytes: u64,
        work: impl FnOnce() -> T,
    ) -> Result<T> {
        let filters =
            [wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let value = work();
        // Every scope must be popped, innermost first.
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        match errors.first() {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Error::OutOfMemory { bytes }),
            Some(error) => Err(driver_error(operation, error)),
        }
    }

    pub(crate) fn create_buffer(&self, size: u64, usage: BufferUsages) -> Result<wgpu::Buffer> {
        let wanted = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.guarded("allocating device memory", size, || self.device.create_buffer(&wanted))
    }

    /// A new buffer that holds `contents`, which are whole words.
    pub(crate) fn filled_buffer(&self, contents: &[u8], usage: BufferUsages) -> Result<wgpu::Buffer> {
        const OPERATION: &str = "preparing or awaiting work";
        let size = contents.len() as u64;
        let wanted = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: true };
        let buffer = self.guarded(OPERATION, size, || self.device.create_buffer(&wanted))?;
        // Only a lost device gives an invalid buffer with no error.
        buffer.get_mapped_range_mut(..).map_err(|_| lost(OPERATION))?.copy_from_slice(contents);
        self.guarded(OPERATION, size, || buffer.unmap())?;
        Ok(buffer)
    }

    pub(crate) fn submit(
        &self,
        operation: &'static str,
        record: impl FnOnce(&mut wgpu::CommandEncoder),
    ) -> Result<()> {
        self.guarded(operation, 0, || {
            let mut encoder = self.device.create_command_encoder(&Default::default());
            record(&mut encoder);
            self.queue.submit([encoder.finish()]);
        })
    }
}
