//! [`Backend`] for [`Hip`]: transfers, launches and timing.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use gpu_core::{Backend, Capabilities, Error, Job, Kernel, Placement, Plan, Result, Work};

use crate::owned::{Arguments, Event, Module, Queue};
use crate::sys::{Calls, hipStream_t};
use crate::{Hip, Memory, Recording};

/// A kernel loaded onto a device.
#[derive(Clone)]
pub struct Function(pub(crate) Arc<Module>);

/// A borrowed HIP stream.
pub struct Stream<'a> {
    pub(crate) handle: hipStream_t,
    device: u64,
    borrow: PhantomData<&'a ()>,
}

impl Hip {
    /// `handle` must be a stream of this device that outlives the result.
    pub(crate) fn borrow<'a>(&self, handle: hipStream_t) -> Stream<'a> {
        Stream { handle, device: self.id(), borrow: PhantomData }
    }

    /// Makes `call` with the device current, on its own stream.
    fn queue(&self, operation: &'static str, call: impl FnOnce(&Calls, hipStream_t) -> u32) -> Result<()> {
        let entered = self.enter()?;
        entered.context.calls.check(operation, call(entered.context.calls, self.0.queue.raw()))
    }
}

impl Backend for Hip {
    type Memory = Memory;
    type Compiled = Function;
    type Recording = Recording;
    type Stream<'a> = Stream<'a>;

    fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    fn id(&self) -> u64 {
        // A function's address tells one loaded runtime from another, and leaves the top byte free.
        self.0.context.calls.hipMalloc as usize as u64 ^ (self.0.context.ordinal as u64) << 56
    }

    fn stream(&self) -> Stream<'_> {
        self.borrow(self.0.queue.raw())
    }

    fn allocate(&self, bytes: u64) -> Result<(Memory, Placement)> {
        let memory = Memory::new(&self.enter()?, bytes)?;
        let placement = Placement::new(0, memory.address);
        Ok((memory, placement))
    }

    fn write(&self, memory: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        let to = memory.extent().locate(offset, data.len() as u64, true)? as *mut c_void;
        let from = data.as_ptr().cast_mut().cast();
        // SAFETY: the range lies in the memory, and `data` is only read, and outlives the wait that follows.
        self.queue("copying to the device", |calls, stream| unsafe {
            (calls.hipMemcpyHtoDAsync)(to, from, data.len(), stream)
        })?;
        self.synchronize()
    }

    fn read(&self, memory: &Memory, offset: u64, data: &mut [u8]) -> Result<()> {
        let from = memory.extent().locate(offset, data.len() as u64, false)? as *mut c_void;
        // SAFETY: as in `write`.
        self.queue("copying from the device", |calls, stream| unsafe {
            (calls.hipMemcpyDtoHAsync)(data.as_mut_ptr().cast(), from, data.len(), stream)
        })?;
        self.synchronize()
    }

    fn copy(&self, (from, start): (&Memory, u64), (to, offset): (&Memory, u64), bytes: u64) -> Result<()> {
        let from = from.extent().locate(start, bytes, false)? as *mut c_void;
        let to = to.extent().locate(offset, bytes, true)? as *mut c_void;
        // SAFETY: both ranges lie in their memory.
        self.queue("copying on the device", |calls, stream| unsafe {
            (calls.hipMemcpyDtoDAsync)(to, from, bytes as usize, stream)
        })
    }

    fn clear(&self, memory: &Memory) -> Result<()> {
        // SAFETY: the range is exactly the memory's.
        self.queue("clearing device memory", |calls, stream| unsafe {
            (calls.hipMemsetAsync)(memory.address as *mut c_void, 0, memory.bytes as usize, stream)
        })
    }

    fn compile(&self, kernel: &Kernel) -> Result<Function> {
        self.load(kernel)
    }

    fn record(&self, plan: &Plan, kernels: &[Function]) -> Result<Option<Recording>> {
        match Recording::new(self, plan, kernels) {
            Err(Error::OutOfMemory { .. }) => {
                log::warn!("launches are made one by one, since the device has no memory left for a graph");
                Ok(None)
            }
            other => other,
        }
    }

    fn launch(&self, stream: &mut Stream<'_>, job: Job<'_, Self>) -> Result<()> {
        if stream.device != self.id() {
            return Err(Error::WrongDevice("the stream".into()));
        }
        let entered = self.enter()?;
        let addresses = job.addresses(Memory::extent)?;
        match job.recording {
            // SAFETY: the stream is borrowed. No graph can be launched into one that is being captured.
            Some(recording) if !unsafe { entered.context.calls.is_capturing(stream.handle)? } => {
                recording.replay(stream, &addresses)
            }
            _ => job.plan.launches.iter().try_for_each(|launch| {
                job.kernels[launch.kernel].0.launch(
                    stream,
                    launch,
                    Arguments::new(launch.direct_words(&addresses))?,
                )
            }),
        }
    }

    fn synchronize(&self) -> Result<()> {
        let _entered = self.enter()?;
        self.0.queue.synchronize()
    }

    fn time(&self, work: &mut Work<'_, Self>) -> Result<Duration> {
        let entered = self.enter()?;
        let (start, end) = (Event::new(&entered, true)?, Event::new(&entered, true)?);
        start.record(&self.stream())?;
        work(&mut self.stream())?;
        end.record(&self.stream())?;
        end.since(&start)
    }

    fn time_replays(&self, replays: usize, work: &mut Work<'_, Self>) -> Result<Vec<Duration>> {
        let entered = self.enter()?;
        let queue = Queue::new(&entered)?;
        let mut graph =
            queue.capture(&entered, || work(&mut self.borrow(queue.raw())))?.instantiate(&entered)?;
        let times: Result<Vec<_>> =
            (0..=replays).map(|_| self.time(&mut |stream| graph.launch(stream))).collect();
        // After a failure the graph may still be queued.
        let idle = self.synchronize();
        times.and_then(|times| idle.map(|()| times[1..].to_vec()))
    }
}
