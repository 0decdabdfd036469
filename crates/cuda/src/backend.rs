//! [`Backend`] for [`Cuda`]: memory, transfers and timing.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};
use gpu_core::{Backend, Capabilities, Error, Extent, Job, Kernel, Launch, Placement, Plan, Result, Work};

use crate::Cuda;
use crate::capture::Capture;
use crate::context::Entered;
use crate::driver::During;
use crate::graph::Recording;
use crate::launch::{Arguments, enqueue};
use crate::module::Function;
use crate::nodes::Nodes;

/// CUDA device memory.
pub struct Memory {
    pub(crate) extent: Extent,
    /// The context that frees it, unless it is the caller's.
    pub(crate) owner: Option<Arc<CudaContext>>,
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Some(Ok(_entered)) = self.owner.as_deref().map(Entered::new) {
            // SAFETY: the address came from `malloc_sync` and is freed once. The call waits for
            // queued work that uses it.
            let _ = unsafe { result::free_sync(self.extent.address) };
        }
    }
}

/// A borrowed CUDA stream.
pub struct Stream<'a> {
    pub(crate) handle: sys::CUstream,
    pub(crate) context: sys::CUcontext,
    pub(crate) borrow: PhantomData<&'a ()>,
}

impl Backend for Cuda {
    type Memory = Memory;
    type Compiled = Function;
    type Recording = Recording;
    type Stream<'a> = Stream<'a>;

    fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    fn id(&self) -> u64 {
        self.context().cu_ctx() as u64
    }

    fn stream(&self) -> Stream<'_> {
        crate::interop::cudarc_0_19::stream(&self.0.stream)
    }

    fn allocate(&self, bytes: u64) -> Result<(Memory, Placement)> {
        let _entered = self.enter()?;
        // SAFETY: the context is current. The driver refuses a size of 0.
        let address = match unsafe { result::malloc_sync(bytes.max(1) as usize) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => return Err(Error::OutOfMemory { bytes }),
            other => other.during("allocating device memory")?,
        };
        let extent = Extent { address, bytes, writable: true };
        Ok((Memory { extent, owner: Some(self.context().clone()) }, Placement::new(0, address)))
    }

    fn write(&self, memory: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        let _entered = self.enter()?;
        let to = memory.extent.locate(offset, data.len() as u64, true)?;
        // SAFETY: the range lies in the memory, and `data` outlives the wait that follows.
        unsafe { result::memcpy_htod_async(to, data, self.stream().handle) }
            .during("copying to the device")?;
        self.synchronize()
    }

    fn read(&self, memory: &Memory, offset: u64, data: &mut [u8]) -> Result<()> {
        let _entered = self.enter()?;
        let from = memory.extent.locate(offset, data.len() as u64, false)?;
        // SAFETY: as in `write`.
        unsafe { result::memcpy_dtoh_async(data, from, self.stream().handle) }
            .during("copying from the device")?;
        self.synchronize()
    }

    fn copy(&self, (from, start): (&Memory, u64), (to, offset): (&Memory, u64), bytes: u64) -> Result<()> {
        let _entered = self.enter()?;
        let (from, to) = (from.extent.locate(start, bytes, false)?, to.extent.locate(offset, bytes, true)?);
        // SAFETY: both ranges lie in their memory.
        unsafe { result::memcpy_dtod_async(to, from, bytes as usize, self.stream().handle) }
            .during("copying on the device")
    }

    fn clear(&self, memory: &Memory) -> Result<()> {
        let _entered = self.enter()?;
        let bytes = memory.extent.bytes;
        let to = memory.extent.locate(0, bytes, true)?;
        // SAFETY: the range is exactly the memory's.
        unsafe { result::memset_d8_async(to, 0, bytes as usize, self.stream().handle) }
            .during("clearing device memory")
    }

    fn compile(&self, kernel: &Kernel) -> Result<Function> {
        self.0.loader.load(kernel)
    }

    fn record(&self, plan: &Plan, kernels: &[Function]) -> Result<Option<Recording>> {
        Recording::new(self, plan, kernels).or_else(without_graph)
    }

    fn launch(&self, stream: &mut Stream<'_>, job: Job<'_, Self>) -> Result<()> {
        if stream.context != self.context().cu_ctx() {
            return Err(Error::WrongDevice("the stream".into()));
        }
        let _entered = self.enter()?;
        let addresses = job.addresses(|memory| memory.extent)?;
        let arguments = |one: &Launch| Arguments::direct(one, &addresses);
        // A chain needs no more than the stream's own order.
        let branches = !is_chain(job.plan);
        let captured = (branches || job.recording.is_some()) && is_capturing(stream)?;
        match job.recording {
            _ if captured && branches => {
                Nodes(stream.handle).add(job.plan, job.kernels, arguments, Some(self.0.top_priority))
            }
            Some(recording) if !captured => recording.replay(stream.handle, &addresses),
            _ => (job.plan.launches.iter()).try_for_each(|one| {
                enqueue(stream.handle, &job.kernels[one.kernel], one, arguments(one)?, None)
            }),
        }
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.enter()?;
        // SAFETY: the device keeps its stream alive.
        unsafe { result::stream::synchronize(self.stream().handle) }.during("waiting for the device")
    }

    fn time(&self, work: &mut Work<'_, Self>) -> Result<Duration> {
        let _entered = self.enter()?;
        let timed = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let event = || self.context().new_event(timed).during("creating an event");
        let (start, end) = (event()?, event()?);
        start.record(&self.0.stream).during("recording an event")?;
        work(&mut self.stream())?;
        end.record(&self.0.stream).during("recording an event")?;
        end.synchronize().during("waiting for the device")?;
        let milliseconds = start.elapsed_ms(&end).during("reading events")?;
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }

    fn time_replays(&self, replays: usize, work: &mut Work<'_, Self>) -> Result<Vec<Duration>> {
        let _entered = self.enter()?;
        let capture = Capture::begin(self.context())?;
        work(&mut capture.stream())?;
        let graph = capture.finish()?;
        graph.launch(self.stream().handle)?;
        (0..replays).map(|_| self.time(&mut |stream| graph.launch(stream.handle))).collect()
    }
}

/// Whether each launch follows the one before it.
fn is_chain(plan: &Plan) -> bool {
    plan.launches.iter().skip(1).enumerate().all(|(previous, launch)| launch.after.contains(&previous))
}

/// A graph only saves time, so a plan does without one where the device has no room for it.
fn without_graph(error: Error) -> Result<Option<Recording>> {
    let Error::OutOfMemory { .. } = error else { return Err(error) };
    log::warn!("launches are made one by one, since the device has no memory left for a graph");
    Ok(None)
}

/// Whether the caller is capturing `stream`, into which no graph can then be launched.
fn is_capturing(stream: &Stream<'_>) -> Result<bool> {
    // SAFETY: the stream is borrowed.
    let status = unsafe { result::stream::is_capturing(stream.handle) }.during("asking about capture")?;
    Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
}
