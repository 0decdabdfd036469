//! The entry points. A pointer that may not be null is an `Option`, and a handle is its object's id.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::{LazyLock, Mutex, MutexGuard};

use hip_sys::hiprt::{self, dim3, hipDeviceProp_t, hipKernelNodeParams};

use crate::compiler;
use crate::state::*;

/// What each device has.
const MEMORY_BYTES: usize = 8 << 30;

thread_local!(static LAST_ERROR: Cell<u32> = const { Cell::new(0) });

fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().expect("a panic ends the process")
}

/// Makes the call after the next `calls` fail with `status`, if it is one that can. Returns whether the failure
/// that was asked for before has come.
#[unsafe(no_mangle)]
extern "C" fn standInFail(calls: u64, status: u32) -> bool {
    state().failure.replace((calls, status)).is_none()
}

/// How many objects are alive.
#[unsafe(no_mangle)]
extern "C" fn standInObjects() -> usize {
    let State { memory, streams, events, modules, graphs, executables, .. } = &*state();
    let streams = streams.range(DEVICES.len()..).count();
    memory.len() + streams + events.len() + modules.len() + graphs.len() + executables.len()
}

/// Defines entry points, after whether they can be made to fail.
macro_rules! entries {
    ($fallible:literal: $($name:ident($state:tt $(, $argument:ident: $type:ty)*) $body:block)+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let mut locked = state();
            let injected = locked.failure.as_mut().filter(|_| $fallible).and_then(|(calls, status)| {
                *calls = calls.wrapping_sub(1);
                (*calls == u64::MAX).then_some(*status)
            });
            let body = |$state: &mut State| -> Result { $body };
            let status = match injected {
                Some(status) => locked.failure.take().map_or(0, |_| status),
                None => body(&mut locked).map_or_else(|status| status as u32, |()| 0),
            };
            if status != 0 {
                LAST_ERROR.set(status);
            }
            status
        }
    )+};
}

fn give<T>(to: Option<&mut T>, value: T) -> Result {
    to.map(|to| *to = value).ok_or(hipErrorInvalidValue)
}

fn device(ordinal: c_int) -> Result<usize> {
    usize::try_from(ordinal).ok().filter(|&ordinal| ordinal < DEVICES.len()).ok_or(hipErrorInvalidDevice)
}

/// A function's handle is its module's, plus one.
unsafe fn describe(state: &State, given: &hipKernelNodeParams) -> Result<Launch> {
    let module = (given.func as Id).wrapping_sub(1);
    let (owner, code) = state.modules.get(&module).ok_or(hipErrorInvalidHandle)?;
    let (dim3 { x, y, z }, block) = (given.gridDim, given.blockDim);
    ensure(*owner == DEVICE.get(), hipErrorInvalidDevice)?;
    ensure((1..=1024).contains(&block.x) && (block.y, block.z) == (1, 1), hipErrorInvalidConfiguration)?;
    ensure(x > 0 && x.checked_mul(block.x).is_some(), hipErrorInvalidConfiguration)?;
    ensure([y, z].iter().all(|blocks| (1..=65_536).contains(blocks)), hipErrorInvalidConfiguration)?;
    ensure(given.sharedMemBytes as usize <= DEVICES[*owner].shared_bytes, hipErrorInvalidValue)?;
    ensure(!given.kernelParams.is_null() && given.extra.is_null(), hipErrorInvalidValue)?;
    // SAFETY: the kernel takes one struct, and the caller has given it.
    let arguments =
        unsafe { std::slice::from_raw_parts((*given.kernelParams).cast(), code.argument_words) }.into();
    Ok(Launch { module, grid: [x, y, z], threads: block.x, shared_bytes: given.sharedMemBytes, arguments })
}

fn fill(to: &mut [c_char], text: &str) {
    to.iter_mut().zip(text.bytes()).for_each(|(to, byte)| *to = byte as c_char);
}

#[unsafe(no_mangle)]
extern "C" fn hipGetLastError() -> u32 {
    LAST_ERROR.take()
}

#[unsafe(no_mangle)]
extern "C" fn hipGetErrorString(_: u32) -> *const c_char {
    c"the stand-in refused".as_ptr()
}

// What destructors need never fails.
entries! { false:
    hipGetDevice(_, to: Option<&mut c_int>) { give(to, DEVICE.get() as c_int) }
    hipSetDevice(_, ordinal: c_int) { device(ordinal).map(|ordinal| DEVICE.set(ordinal)) }
    hipThreadExchangeStreamCaptureMode(_, mode: Option<&mut u32>) {
        let mode = mode.filter(|mode| **mode <= RELAXED).ok_or(hipErrorInvalidValue)?;
        *mode = CAPTURE_MODE.replace(*mode);
        Ok(())
    }
    hipDeviceSynchronize(state) { state.disturb_captures(true).and(state.drain()) }
    hipStreamSynchronize(state, handle: Id) {
        let (id, stream) = state.stream(handle)?;
        ensure(stream.capture.is_none(), hipErrorStreamCaptureUnsupported)?;
        state.advance(id, u64::MAX)
    }
    hipFree(state, address: usize) {
        state.disturb_captures(true)?;
        state.drain()?;
        ensure(address == 0 || state.memory.remove(&address).is_some(), hipErrorInvalidValue)
    }
    hipStreamDestroy(state, handle: Id) {
        ensure(handle != 0, hipErrorInvalidHandle)?;
        state.stream(handle)?;
        state.advance(handle, u64::MAX).map(|()| drop(state.streams.remove(&handle)))
    }
    hipEventDestroy(state, event: Id) { state.events.remove(&event).map(drop).ok_or(hipErrorInvalidHandle) }
    hipModuleUnload(state, module: Id) { state.modules.remove(&module).map(drop).ok_or(hipErrorInvalidHandle) }
    hipGraphDestroy(state, graph: Id) { state.graphs.remove(&graph).map(drop).ok_or(hipErrorInvalidValue) }
    hipGraphExecDestroy(state, graph: Id) { state.executables.remove(&graph).map(drop).ok_or(hipErrorInvalidValue) }
    hipStreamEndCapture(state, handle: Id, to: Option<&mut Id>) {
        let (_, graph) = state.stream(handle)?.1.capture.take().ok_or(hipErrorIllegalState)?;
        let id = state.new_id();
        state.graphs.insert(id, graph.ok_or(hipErrorStreamCaptureInvalidated)?);
        give(to, id)
    }
    hipEventQuery(state, event: Id) {
        let mark = state.events.get(&event).ok_or(hipErrorInvalidHandle)?.mark;
        let is_behind = |(stream, mark)| state.streams.get(&stream).is_some_and(|stream| stream.done < mark);
        ensure(!mark.is_some_and(is_behind), hipErrorNotReady)
    }
}

entries! { true:
    hipRuntimeGetVersion(_, to: Option<&mut c_int>) { give(to, 70_051_831) }
    hipGetDeviceCount(_, to: Option<&mut c_int>) { give(to, DEVICES.len() as c_int) }
    hipGetDeviceProperties(_, to: Option<&mut hipDeviceProp_t>, ordinal: c_int) {
        let Device { architecture, compute_units, shared_bytes } = DEVICES[device(ordinal)?];
        let mut properties = hipDeviceProp_t {
            multiProcessorCount: compute_units,
            sharedMemPerBlock: shared_bytes,
            warpSize: 64,
            l2CacheSize: 4 << 10,
            ..Default::default()
        };
        fill(&mut properties.name, &format!("model of {architecture}"));
        fill(&mut properties.gcnArchName, &format!("{architecture}:sramecc+:xnack-"));
        give(to, properties)
    }

    hipMalloc(state, to: Option<&mut usize>, bytes: usize) {
        state.disturb_captures(false)?;
        let used: usize = state.memory.values().map(|held| held.bytes).sum();
        ensure(bytes <= MEMORY_BYTES - used, hipErrorOutOfMemory)?;
        if bytes == 0 {
            return give(to, 0);
        }
        let lines = vec![Line([0xff; 256]); bytes.div_ceil(256)];
        give(to, lines[0].0.as_ptr() as usize)?;
        state.memory.insert(lines.as_ptr() as usize, Allocation { bytes, _lines: lines });
        Ok(())
    }
    hipMemcpyHtoDAsync(state, to: usize, from: usize, bytes: usize, stream: Id) {
        ensure(from != 0, hipErrorInvalidValue).and(state.check_range(to, bytes))?;
        state.queue(stream, Work::Copy { to, from, bytes }).map(drop)
    }
    hipMemcpyDtoHAsync(state, to: usize, from: usize, bytes: usize, stream: Id) {
        ensure(to != 0, hipErrorInvalidValue).and(state.check_range(from, bytes))?;
        state.queue(stream, Work::Copy { to, from, bytes }).map(drop)
    }
    hipMemcpyDtoDAsync(state, to: usize, from: usize, bytes: usize, stream: Id) {
        state.check_range(to, bytes).and(state.check_range(from, bytes))?;
        state.queue(stream, Work::Copy { to, from, bytes }).map(drop)
    }
    hipMemsetAsync(state, to: usize, value: c_int, bytes: usize, stream: Id) {
        state.check_range(to, bytes)?;
        state.queue(stream, Work::Fill { to, value: value as u8, bytes }).map(drop)
    }

    hipStreamCreateWithFlags(state, to: Option<&mut Id>, flags: c_uint) {
        ensure(flags <= hiprt::hipStreamNonBlocking, hipErrorInvalidValue)?;
        let id = state.new_id();
        state.streams.insert(id, Stream { device: DEVICE.get(), ..Stream::default() });
        give(to, id)
    }
    hipStreamWaitEvent(state, stream: Id, event: Id, flags: c_uint) {
        ensure(flags == 0, hipErrorInvalidValue)?;
        let mark = state.events.get(&event).ok_or(hipErrorInvalidHandle)?.mark;
        mark.map_or(Ok(()), |(other, mark)| state.queue(stream, Work::Wait(other, mark)).map(drop))
    }
    hipStreamBeginCapture(state, handle: Id, mode: u32) {
        ensure(mode <= RELAXED, hipErrorInvalidValue).and(ensure(handle != 0, hipErrorStreamCaptureUnsupported))?;
        let capture = &mut state.stream(handle)?.1.capture;
        ensure(capture.is_none(), hipErrorIllegalState).map(|()| *capture = Some((mode, Some(Graph::default()))))
    }
    hipStreamIsCapturing(state, handle: Id, to: Option<&mut u32>) {
        give(to, state.stream(handle)?.1.capture.as_ref().map_or(0, |(_, graph)| 1 + u32::from(graph.is_none())))
    }

    hipEventCreateWithFlags(state, to: Option<&mut Id>, flags: c_uint) {
        ensure(flags & !(hiprt::hipEventDisableTiming | hiprt::hipEventBlockingSync) == 0, hipErrorInvalidValue)?;
        let (id, timed) = (state.new_id(), flags & hiprt::hipEventDisableTiming == 0);
        state.events.insert(id, Event { device: DEVICE.get(), timed, mark: None, time: None });
        give(to, id)
    }
    hipEventRecord(state, id: Id, stream: Id) {
        ensure(state.events.get(&id).is_some_and(|event| event.device == DEVICE.get()), hipErrorInvalidHandle)?;
        let mark = state.queue(stream, Work::Record(id))?;
        state.events.entry(id).and_modify(|event| (event.mark, event.time) = (Some(mark), None));
        Ok(())
    }
    hipEventSynchronize(state, event: Id) {
        let mark = state.events.get(&event).ok_or(hipErrorInvalidHandle)?.mark;
        mark.map_or(Ok(()), |(stream, mark)| state.advance(stream, mark))
    }
    hipEventElapsedTime(state, to: Option<&mut f32>, start: Id, end: Id) {
        let time = |id| {
            let event = state.events.get(&id).filter(|event| event.timed && event.mark.is_some());
            event.ok_or(hipErrorInvalidHandle)?.time.ok_or(hipErrorNotReady)
        };
        give(to, (time(end)? - time(start)?).as_secs_f32() * 1e3)
    }

    hipModuleLoadData(state, to: Option<&mut Id>, image: *const u8) {
        ensure(!image.is_null(), hipErrorInvalidValue).and(state.disturb_captures(false))?;
        // SAFETY: it is a code object.
        let code = unsafe { compiler::load(image) }.ok_or(hipErrorInvalidImage)?;
        ensure(code.architecture == DEVICES[DEVICE.get()].architecture.as_bytes(), hipErrorNoBinaryForGpu)?;
        let id = state.new_id();
        state.modules.insert(id, (DEVICE.get(), code));
        give(to, id)
    }
    hipModuleGetFunction(state, to: Option<&mut Id>, module: Id, name: *const c_char) {
        let (_, code) = state.modules.get(&module).ok_or(hipErrorInvalidHandle)?;
        // SAFETY: a name that is not null ends in NUL.
        ensure(!name.is_null() && unsafe { CStr::from_ptr(name) } == &*code.entry, hipErrorNotFound)?;
        give(to, module + 1)
    }
    hipModuleLaunchKernel(
        state, function: Id, x: u32, y: u32, z: u32, width: u32, height: u32, depth: u32, shared: u32, stream: Id,
        parameters: usize, extra: usize
    ) {
        let given = hipKernelNodeParams {
            func: function as _,
            gridDim: dim3 { x, y, z },
            blockDim: dim3 { x: width, y: height, z: depth },
            sharedMemBytes: shared,
            kernelParams: parameters as _,
            extra: extra as _,
        };
        // SAFETY: the parameters are the caller's promise.
        let launch = unsafe { describe(state, &given)? };
        state.queue(stream, Work::Launch(launch)).map(drop)
    }

    hipGraphCreate(state, to: Option<&mut Id>, flags: c_uint) {
        ensure(flags == 0, hipErrorInvalidValue)?;
        let id = state.new_id();
        state.graphs.insert(id, Graph::default());
        give(to, id)
    }
    hipGraphAddKernelNode(
        state, to: Option<&mut Id>, id: Id, after: *const Id, count: usize, given: Option<&hipKernelNodeParams>
    ) {
        ensure(count == 0 || !after.is_null(), hipErrorInvalidValue)?;
        // SAFETY: the parameters and the `count` nodes are the caller's promise. A node's handle is its graph's,
        // plus its place counted from one.
        let (launch, after): (_, Vec<_>) = unsafe {
            let after = (0..count).map(|index| (*after.add(index)).wrapping_sub(id + 1));
            (describe(state, given.ok_or(hipErrorInvalidValue)?)?, after.collect())
        };
        let nodes = &mut state.graphs.get_mut(&id).ok_or(hipErrorInvalidValue)?.0;
        let is_new = |(index, node): (usize, &usize)| *node < nodes.len() && !after[..index].contains(node);
        ensure(after.iter().enumerate().all(is_new), hipErrorInvalidValue)?;
        nodes.push((launch, after));
        give(to, id + nodes.len())
    }
    hipGraphInstantiate(state, to: Option<&mut Id>, graph: Id, _node: usize, _log: usize, _log_bytes: usize) {
        let (graph, id) = (state.graphs.get(&graph).ok_or(hipErrorInvalidValue)?.clone(), state.new_id());
        state.executables.insert(id, graph);
        give(to, id)
    }
    hipGraphLaunch(state, graph: Id, stream: Id) {
        ensure(state.executables.contains_key(&graph), hipErrorInvalidValue)?;
        state.queue(stream, Work::Graph(graph)).map(drop)
    }
}
