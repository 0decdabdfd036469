//! Types that own what the runtime makes. Making one takes an [`Entered`], so it lands on the right device.

use std::ffi::{CString, c_void};
use std::ptr::{null, null_mut};
use std::time::Duration;

use gpu_core::{Error, Extent, Kernel, Launch, Result, require};

use crate::calls::{Context, Entered};
use crate::sys::{self, Calls};

/// The most 64-bit words that a kernel's struct may have.
const MAX_WORDS: usize = 128;

/// A handle of the runtime's, and the call that gives it back.
struct Handle<T> {
    raw: *mut T,
    context: Context,
    destroy: unsafe extern "C" fn(*mut T) -> u32,
}

// SAFETY: HIP's handles may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: the runtime locks its own objects, except graphs, which change only through `&mut` or a mutex.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// # Safety
    ///
    /// `create` must write a handle that `destroy` takes.
    unsafe fn new(
        entered: &Entered,
        operation: &'static str,
        destroy: fn(&Calls) -> unsafe extern "C" fn(*mut T) -> u32,
        create: impl FnOnce(&Calls, *mut *mut T) -> u32,
    ) -> Result<Self> {
        let context @ Context { calls, .. } = entered.context;
        // SAFETY: any pointer is a valid value.
        let raw = unsafe { calls.output(operation, |to| create(calls, to))? };
        Ok(Self { raw, context, destroy: destroy(calls) })
    }

    fn call(&self, operation: &'static str, call: impl FnOnce(&Calls, *mut T) -> u32) -> Result<()> {
        self.context.calls.check(operation, call(self.context.calls, self.raw))
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's alone.
        self.context.release(|_| unsafe { (self.destroy)(self.raw) });
    }
}

type Target<Pointer> = <Pointer as Points>::To;

trait Points {
    type To;
}

impl<T> Points for *mut T {
    type To = T;
}

/// HIP device memory.
pub struct Memory {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    /// It is `None` if the memory is the caller's. Freeing waits for queued work.
    _owner: Option<Handle<c_void>>,
}

impl Memory {
    pub(crate) fn new(entered: &Entered, bytes: u64) -> Result<Self> {
        let size = usize::try_from(bytes.max(1)).map_err(|_| Error::OutOfMemory { bytes })?;
        // SAFETY: `hipFree` takes what `hipMalloc` gives.
        match unsafe {
            Handle::new(entered, "allocating device memory", |c| c.hipFree, |c, to| (c.hipMalloc)(to, size))
        } {
            Err(Error::OutOfMemory { .. }) => Err(Error::OutOfMemory { bytes }),
            owner => owner.map(|owner| Self { address: owner.raw as u64, bytes, _owner: Some(owner) }),
        }
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { address: self.address, bytes: self.bytes, writable: true }
    }

    pub(crate) fn foreign(address: u64, bytes: u64) -> Self {
        Self { address, bytes, _owner: None }
    }
}

/// A stream that does not wait for the default one.
pub(crate) struct Queue(Handle<Target<sys::hipStream_t>>);

impl Queue {
    pub(crate) fn new(entered: &Entered) -> Result<Self> {
        // SAFETY: the two calls match.
        unsafe {
            let create = |c: &Calls, to| (c.hipStreamCreateWithFlags)(to, sys::STREAM_NON_BLOCKING);
            Handle::new(entered, "creating a stream", |c| c.hipStreamDestroy, create).map(Self)
        }
    }

    pub(crate) fn raw(&self) -> sys::hipStream_t {
        self.0.raw
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        self.0.call("waiting for the device", |c, stream| unsafe { (c.hipStreamSynchronize)(stream) })
    }

    /// The graph of what `work` queues here.
    pub(crate) fn capture(&self, entered: &Entered, work: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let relaxed = sys::CAPTURE_RELAXED;
        // SAFETY: the stream is live, and the graph that its capture gives is ours to destroy.
        unsafe {
            self.0.call("starting a graph", |c, stream| (c.hipStreamBeginCapture)(stream, relaxed))?;
            let worked = work();
            let end = |c: &Calls, to| (c.hipStreamEndCapture)(self.0.raw, to);
            worked.and(Handle::new(entered, "ending a graph", |c| c.hipGraphDestroy, end).map(Graph))
        }
    }
}

pub(crate) struct Event(Handle<Target<sys::hipEvent_t>>);

impl Event {
    pub(crate) fn new(entered: &Entered, timed: bool) -> Result<Self> {
        let flags = if timed { 0 } else { sys::EVENT_DISABLE_TIMING };
        // SAFETY: the two calls match.
        unsafe {
            let create = |c: &Calls, to| (c.hipEventCreateWithFlags)(to, flags);
            Handle::new(entered, "creating an event", |c| c.hipEventDestroy, create).map(Self)
        }
    }

    pub(crate) fn record(&self, stream: &crate::Stream<'_>) -> Result<()> {
        // SAFETY: both handles are live.
        self.0.call("recording an event", |c, event| unsafe { (c.hipEventRecord)(event, stream.handle) })
    }

    /// Makes later work on `stream` wait for the last record, if there was one.
    pub(crate) fn precede(&self, stream: &crate::Stream<'_>) -> Result<()> {
        // SAFETY: both handles are live.
        self.0
            .call("ordering two runs", |c, event| unsafe { (c.hipStreamWaitEvent)(stream.handle, event, 0) })
    }

    pub(crate) fn is_pending(&self) -> bool {
        // SAFETY: the event is live.
        let status = self.0.call("asking about an event", |c, event| unsafe { (c.hipEventQuery)(event) });
        matches!(status, Err(Error::Driver { code: Some(sys::NOT_READY), .. }))
    }

    /// Waits for it, and returns the time since `start`.
    pub(crate) fn since(&self, start: &Self) -> Result<Duration> {
        let mut milliseconds = 0.0;
        // SAFETY: both events are live, as is the output.
        unsafe {
            self.0.call("waiting for the device", |c, end| (c.hipEventSynchronize)(end))?;
            self.0.call("reading events", |c, end| {
                (c.hipEventElapsedTime)(&mut milliseconds, start.0.raw, end)
            })?;
        }
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}

/// A loaded code object with one entry point.
pub(crate) struct Module {
    module: Handle<Target<sys::hipModule_t>>,
    function: usize,
    /// The runtime may read it again later.
    _image: Vec<u8>,
}

impl Module {
    pub(crate) fn new(entered: &Entered, kernel: &Kernel, image: Vec<u8>) -> Result<Self> {
        let entry = CString::new(kernel.entry())
            .map_err(|_| Error::InvalidArgument(format!("{kernel} is no valid kernel name")))?;
        // SAFETY: the image is a whole code object and outlives the module, and the name ends in NUL.
        unsafe {
            let load = |c: &Calls, to| (c.hipModuleLoadData)(to, image.as_ptr().cast());
            let module = Handle::new(entered, "loading a kernel", |c| c.hipModuleUnload, load)?;
            let mut function = null_mut();
            module.call("finding a kernel's entry", |c, module| {
                (c.hipModuleGetFunction)(&mut function, module, entry.as_ptr())
            })?;
            Ok(Self { module, function: function as usize, _image: image })
        }
    }

    pub(crate) fn launch(
        &self,
        stream: &crate::Stream<'_>,
        launch: &Launch,
        mut arguments: Arguments,
    ) -> Result<()> {
        let (function, [x, y, z]) = (self.function as sys::hipFunction_t, launch.grid);
        let (threads, shared, mut parameters) = (launch.threads, launch.shared_bytes, arguments.parameters());
        // SAFETY: the kernel takes one struct, which the runtime copies before it returns.
        self.module.call("launching a kernel", |c, _| unsafe {
            let parameters = parameters.as_mut_ptr();
            (c.hipModuleLaunchKernel)(
                function,
                x,
                y,
                z,
                threads,
                1,
                1,
                shared,
                stream.handle,
                parameters,
                null_mut(),
            )
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the call has no precondition. Launches of this module may still be queued.
        self.module.context.release(|c| unsafe { (c.hipDeviceSynchronize)() });
    }
}

/// A kernel's argument struct, zero-padded: the runtime reads as much as the kernel declares.
pub(crate) struct Arguments([u64; MAX_WORDS]);

impl Arguments {
    pub(crate) fn new(words: impl IntoIterator<Item = u64>) -> Result<Self> {
        let (mut packed, mut words) = ([0; MAX_WORDS], words.into_iter());
        packed.iter_mut().zip(&mut words).for_each(|(to, word)| *to = word);
        require!(words.next().is_none(), "a launch has more than {MAX_WORDS} words of arguments");
        Ok(Self(packed))
    }

    fn parameters(&mut self) -> [*mut c_void; 1] {
        [self.0.as_mut_ptr().cast()]
    }
}

pub(crate) struct Graph(Handle<Target<sys::hipGraph_t>>);

impl Graph {
    /// A graph of `launches`, each with its kernel and arguments.
    pub(crate) fn new<'a>(
        entered: &Entered,
        launches: impl Iterator<Item = (&'a Module, &'a Launch, Result<Arguments>)>,
    ) -> Result<Self> {
        const BUILDING: &str = "building a graph";
        // SAFETY: the two calls match.
        let graph = unsafe {
            Handle::new(entered, BUILDING, |c| c.hipGraphDestroy, |c, to| (c.hipGraphCreate)(to, 0))?
        };
        let mut nodes: Vec<sys::hipGraphNode_t> = Vec::new();
        for (module, launch, arguments) in launches {
            let (mut arguments, [x, y, z], mut node) = (arguments?, launch.grid, null_mut());
            let mut parameters = arguments.parameters();
            let described = sys::hipKernelNodeParams {
                func: module.function as *mut c_void,
                gridDim: sys::dim3 { x, y, z },
                blockDim: sys::dim3 { x: launch.threads, y: 1, z: 1 },
                sharedMemBytes: launch.shared_bytes,
                kernelParams: parameters.as_mut_ptr(),
                extra: null_mut(),
            };
            let mut after: Vec<_> = launch.after.iter().map(|&index| nodes[index]).collect();
            after.sort_unstable();
            after.dedup();
            let first = if after.is_empty() { null() } else { after.as_ptr() };
            // SAFETY: the earlier nodes are this graph's, and the runtime copies all that it is given.
            graph.call(BUILDING, |c, graph| unsafe {
                (c.hipGraphAddKernelNode)(&mut node, graph, first, after.len(), &described)
            })?;
            nodes.push(node);
        }
        Ok(Self(graph))
    }

    pub(crate) fn instantiate(self, entered: &Entered) -> Result<Executable> {
        // SAFETY: the graph is live, and the two calls match.
        let executable = unsafe {
            let create = |c: &Calls, to| (c.hipGraphInstantiate)(to, self.0.raw, null_mut(), null_mut(), 0);
            Handle::new(entered, "building a graph", |c| c.hipGraphExecDestroy, create)?
        };
        Ok(Executable { executable, _source: self })
    }
}

/// A graph that can be launched. It must outlive its launches.
pub(crate) struct Executable {
    executable: Handle<Target<sys::hipGraphExec_t>>,
    _source: Graph,
}

impl Executable {
    pub(crate) fn launch(&mut self, stream: &crate::Stream<'_>) -> Result<()> {
        // SAFETY: both handles are live.
        self.executable
            .call("launching a graph", |c, graph| unsafe { (c.hipGraphLaunch)(graph, stream.handle) })
    }
}
