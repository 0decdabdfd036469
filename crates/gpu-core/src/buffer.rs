//! Owned device buffers and borrowed views of them.

use std::fmt;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;

use crate::host_type::HostType;
use crate::{Backend, Error, Result, require};

/// Where some memory lies, so that overlap and alignment can be checked above the backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Placement {
    /// Its address space: 0 where a device has only one, and otherwise a number for each buffer.
    pub space: u64,
    /// Its first byte within that space.
    pub address: u64,
    /// Whether it may be written.
    pub writable: bool,
}

impl Placement {
    /// Writable memory at `address` in `space`.
    pub fn new(space: u64, address: u64) -> Self {
        Self { space, address, writable: true }
    }
}

/// Bytes of a buffer whose type is known.
struct Typed {
    range: Range<u64>,
    host_type: HostType,
}

/// Bytes on a device.
///
/// It remembers the type of the host data that was last written to it, until something else writes there. A run that
/// would read f32 as bf16, or usize as i32, is then refused. Bytes pass for any type.
pub struct Buffer<B: Backend> {
    memory: B::Memory,
    placement: Placement,
    bytes: u64,
    backend: B,
    typed: Mutex<Option<Typed>>,
}

impl<B: Backend> Buffer<B> {
    /// Allocates `bytes` bytes of unspecified content.
    pub fn new(backend: &B, bytes: u64) -> Result<Self> {
        let caps = backend.capabilities();
        if bytes > caps.limits.buffer_bytes {
            return Err(Error::Unsupported(format!(
                "a buffer of {bytes} bytes is beyond the {} that {} allows; work in smaller pieces",
                caps.limits.buffer_bytes, caps.identity.name
            )));
        }
        let (memory, placement) = backend.allocate(bytes)?;
        Ok(Self::from_parts(backend, memory, placement, bytes))
    }

    /// Allocates a copy of `data`.
    pub fn from_slice<T: Pod>(backend: &B, data: &[T]) -> Result<Self> {
        let buffer = Self::new(backend, size_of_val(data) as u64)?;
        buffer.view().write(data)?;
        Ok(buffer)
    }

    /// Wraps memory that a backend got elsewhere. This is for a backend's `interop` module.
    pub fn from_parts(backend: &B, memory: B::Memory, placement: Placement, bytes: u64) -> Self {
        Self { memory, placement, bytes, backend: backend.clone(), typed: Mutex::default() }
    }

    /// Says that all of it is of type `T`. This too is for an `interop` module.
    #[must_use]
    pub fn holding<T>(self) -> Self {
        self.view().remember_type(HostType::of::<T>());
        self
    }

    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// A view of all of it.
    pub fn view(&self) -> View<'_, B> {
        View { buffer: self, offset: 0, bytes: self.bytes }
    }

    /// Queues its zeroing on the backend's own stream.
    pub fn clear(&self) -> Result<()> {
        require!(self.placement.writable, "a buffer that was lent for reading cannot be cleared");
        self.view().forget_type();
        self.backend.clear(&self.memory)
    }

    /// Waits for the backend's own stream and copies the buffer to the host.
    pub fn to_vec<T: Pod>(&self) -> Result<Vec<T>> {
        let size = size_of::<T>() as u64;
        require!(
            self.bytes.is_multiple_of(size),
            "{} bytes do not divide into elements of {size}",
            self.bytes
        );
        let mut data = bytemuck::allocation::try_zeroed_vec((self.bytes / size.max(1)) as usize)
            .map_err(|()| Error::OutOfMemory { bytes: self.bytes })?;
        self.view().read(&mut data)?;
        Ok(data)
    }
}

impl<B: Backend> fmt::Debug for Buffer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes on {})", self.bytes, self.backend.capabilities().identity.name)
    }
}

/// A run of bytes in a [`Buffer`]. Whether it is read or written is up to the plan that takes it.
pub struct View<'a, B: Backend> {
    buffer: &'a Buffer<B>,
    offset: u64,
    bytes: u64,
}

impl<B: Backend> Clone for View<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for View<'_, B> {}

impl<B: Backend> fmt::Debug for View<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({}..{} of {:?})", self.offset, self.offset + self.bytes, self.buffer)
    }
}

impl<'a, B: Backend> View<'a, B> {
    /// The bytes `range` of this view.
    pub fn slice(self, range: Range<u64>) -> Result<Self> {
        require!(
            range.start <= range.end && range.end <= self.bytes,
            "bytes {range:?} are outside a view of {} bytes",
            self.bytes
        );
        Ok(Self { offset: self.offset + range.start, bytes: range.end - range.start, ..self })
    }

    /// Its size.
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    /// The backend's memory, and the byte of it at which this view starts.
    pub fn memory(self) -> (&'a B::Memory, u64) {
        (&self.buffer.memory, self.offset)
    }

    /// Where it lies.
    pub fn placement(self) -> Placement {
        Placement { address: self.buffer.placement.address + self.offset, ..self.buffer.placement }
    }

    /// Copies `data` to its start. Later work on the backend's own stream sees it.
    pub fn write<T: Pod>(self, data: &[T]) -> Result<()> {
        require!(self.buffer.placement.writable, "a buffer that was lent for reading cannot be written");
        let written = self.slice(0..size_of_val(data) as u64)?;
        if written.bytes == 0 {
            return Ok(());
        }
        written.remember_type(HostType::of::<T>());
        self.buffer.backend.write(&self.buffer.memory, self.offset, bytemuck::cast_slice(data))
    }

    /// Queues a copy of all of `source` to its start, on the backend's own stream. The two must not overlap.
    pub fn copy_from(self, source: View<'_, B>) -> Result<()> {
        require!(self.buffer.placement.writable, "a buffer that was lent for reading cannot be written");
        if source.device() != self.device() {
            return Err(Error::WrongDevice("the source of a copy".into()));
        }
        let (target, bytes) = (self.slice(0..source.bytes)?, source.bytes);
        if bytes == 0 {
            return Ok(());
        }
        let (from, to) = (source.placement(), target.placement());
        require!(
            from.space != to.space || from.address.abs_diff(to.address) >= bytes,
            "the source and the target of a copy overlap"
        );
        match source.host_type() {
            Some(host_type) => target.remember_type(host_type),
            None => target.forget_type(),
        }
        self.buffer.backend.copy(source.memory(), target.memory(), bytes)
    }

    /// Has runs take its bytes for any type, as after a write that Kernwright does not see.
    pub fn forget_type(self) {
        self.typed().take_if(|known| known.range.start < self.range().end && self.offset < known.range.end);
    }

    fn remember_type(self, host_type: HostType) {
        *self.typed() = Some(Typed { range: self.range(), host_type });
    }

    /// The type of all of it, if that is known.
    pub(crate) fn host_type(self) -> Option<HostType> {
        let covers = |known: &&Typed| known.range.start <= self.offset && self.range().end <= known.range.end;
        self.typed().as_ref().filter(covers).map(|known| known.host_type)
    }

    fn typed(self) -> MutexGuard<'a, Option<Typed>> {
        self.buffer.typed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn range(self) -> Range<u64> {
        self.offset..self.offset + self.bytes
    }

    /// Waits for the backend's own stream and fills `data` from its start.
    pub fn read<T: Pod>(self, data: &mut [T]) -> Result<()> {
        match self.slice(0..size_of_val(data) as u64)?.bytes {
            0 => Ok(()),
            _ => self.buffer.backend.read(&self.buffer.memory, self.offset, bytemuck::cast_slice_mut(data)),
        }
    }

    pub(crate) fn device(self) -> u64 {
        self.buffer.backend.id()
    }
}
