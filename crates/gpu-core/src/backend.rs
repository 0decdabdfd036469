//! The trait that a backend implements.

use std::time::{Duration, Instant};

use crate::{Capabilities, Error, Extent, Kernel, Plan, Result, View};

/// Something to time: a closure that queues work on the stream it is given.
pub type Work<'w, B> = dyn FnMut(&mut <B as Backend>::Stream<'_>) -> Result<()> + 'w;

/// An open device with a stream of its own. Clones share both.
///
/// Programs call [`Buffer`](crate::Buffer) and [`Program`](crate::Program), which check ranges,
/// devices and plans before they call the methods here that move data or launch.
pub trait Backend: Clone + Send + Sync + 'static {
    /// Device memory.
    type Memory: Send + Sync;
    /// A compiled kernel.
    type Compiled: Clone + Send + Sync;
    /// Whatever makes repeated runs of one plan cheap.
    type Recording: Send + Sync;
    /// Where work is queued: the backend's own stream, or a stream or encoder of the caller's.
    type Stream<'a>;

    /// What the device can do.
    fn capabilities(&self) -> &Capabilities;

    /// A number that two backends of one type share exactly when they can use each other's memory.
    fn id(&self) -> u64;

    /// The backend's own stream, on which transfers are ordered too.
    fn stream(&self) -> Self::Stream<'_>;

    /// Allocates `bytes` bytes of unspecified content, and says where they are.
    fn allocate(&self, bytes: u64) -> Result<(Self::Memory, crate::Placement)>;

    /// Copies `data` to `memory`. Later work on the backend's own stream sees it.
    ///
    /// A range that leaves the memory is an error, here and in [`read`](Self::read).
    fn write(&self, memory: &Self::Memory, offset: u64, data: &[u8]) -> Result<()>;

    /// Waits for the backend's own stream, and copies from `memory` to `data`.
    fn read(&self, memory: &Self::Memory, offset: u64, data: &mut [u8]) -> Result<()>;

    /// Queues a copy of `bytes` bytes on the backend's own stream. Each side is some memory and an offset into it.
    ///
    /// The default goes through the host, and waits.
    fn copy(&self, from: (&Self::Memory, u64), to: (&Self::Memory, u64), bytes: u64) -> Result<()> {
        copy_through_host(self, from, to, bytes)
    }

    /// Queues the zeroing of all of `memory` on the backend's own stream.
    fn clear(&self, memory: &Self::Memory) -> Result<()>;

    /// Compiles a kernel, or finds it in a cache.
    ///
    /// CUDA and HIP trust a kernel's text or machine code as a program trusts a library that it links. An
    /// implementation is trusted likewise: it must launch an [unchecked](Kernel::unchecked) kernel only as its job says.
    fn compile(&self, kernel: &Kernel) -> Result<Self::Compiled>;

    /// Records `plan` for repeated runs, if that is worth doing. `kernels` matches [`Plan::kernels`].
    fn record(&self, plan: &Plan, kernels: &[Self::Compiled]) -> Result<Option<Self::Recording>>;

    /// Queues a job without waiting.
    fn launch(&self, stream: &mut Self::Stream<'_>, job: Job<'_, Self>) -> Result<()>;

    /// Waits until the backend's own stream is idle.
    fn synchronize(&self) -> Result<()>;

    /// How long the device takes over `work`, gaps that the host leaves included.
    ///
    /// The default reads the host's clock around two waits; a backend with events uses those.
    fn time(&self, work: &mut Work<'_, Self>) -> Result<Duration> {
        self.synchronize()?;
        let start = Instant::now();
        work(&mut self.stream())?;
        self.synchronize()?;
        Ok(start.elapsed())
    }

    /// The times of `replays` repeats of `work` after one to warm up, with as little of the host's
    /// share as the backend can manage. One that has graphs calls `work` once and replays it.
    fn time_replays(&self, replays: usize, work: &mut Work<'_, Self>) -> Result<Vec<Duration>> {
        self.time(work)?;
        (0..replays).map(|_| self.time(work)).collect()
    }
}

/// [`Backend::copy`], for what a device cannot copy by itself.
pub fn copy_through_host<B: Backend>(
    backend: &B,
    (from, start): (&B::Memory, u64),
    (to, offset): (&B::Memory, u64),
    bytes: u64,
) -> Result<()> {
    let mut data =
        bytemuck::allocation::try_zeroed_vec(bytes as usize).map_err(|()| Error::OutOfMemory { bytes })?;
    backend.read(from, start, &mut data)?;
    backend.write(to, offset, &data)
}

/// A plan with everything needed to launch it, already checked against the device and the views.
#[non_exhaustive]
pub struct Job<'a, B: Backend> {
    /// The plan.
    pub plan: &'a Plan,
    /// Its kernels, in the order of [`Plan::kernels`].
    pub kernels: &'a [B::Compiled],
    /// What [`Backend::record`] made of it.
    pub recording: Option<&'a B::Recording>,
    /// One view for each of [`Plan::slots`].
    pub views: &'a [View<'a, B>],
}

impl<B: Backend> Job<'_, B> {
    /// The address of each slot, checked against the `extent` of the memory behind its view. It is 0 for a
    /// slot of no bytes.
    #[doc(hidden)]
    pub fn addresses(&self, extent: impl Fn(&B::Memory) -> Extent) -> Result<Vec<u64>> {
        let slots = self.plan.slots.iter().zip(self.views.iter().map(|view| view.memory()));
        slots
            .map(|(slot, (memory, offset))| match slot.bytes {
                0 => Ok(0),
                bytes => extent(memory).locate(offset, bytes, slot.written),
            })
            .collect()
    }
}
