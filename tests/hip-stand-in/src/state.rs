//! The runtime's objects, and the work that is queued on them.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

pub(crate) use hip_sys::hiprt::hipError_t::{self as Status, *};
use rayon::prelude::*;

use crate::compiler::Code;

pub(crate) type Result<T = ()> = std::result::Result<T, Status>;
/// A handle, as the key of its object.
pub(crate) type Id = usize;

#[derive(Clone, Copy)]
pub(crate) struct Device {
    pub(crate) architecture: &'static str,
    pub(crate) compute_units: i32,
    pub(crate) shared_bytes: usize,
}

pub(crate) const DEVICES: [Device; 2] = [
    Device { architecture: "gfx950", compute_units: 256, shared_bytes: 160 << 10 },
    Device { architecture: "gfx942", compute_units: 304, shared_bytes: 64 << 10 },
];

thread_local! {
    pub(crate) static DEVICE: Cell<usize> = const { Cell::new(0) };
    pub(crate) static CAPTURE_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

pub(crate) const GLOBAL: u32 = 0;
pub(crate) const RELAXED: u32 = 2;

#[derive(Clone)]
pub(crate) struct Launch {
    pub(crate) module: Id,
    pub(crate) grid: [u32; 3],
    pub(crate) threads: u32,
    pub(crate) shared_bytes: u32,
    pub(crate) arguments: Vec<u64>,
}

pub(crate) enum Work {
    Launch(Launch),
    Copy {
        to: usize,
        from: usize,
        bytes: usize,
    },
    Fill {
        to: usize,
        value: u8,
        bytes: usize,
    },
    Graph(Id),
    Record(Id),
    /// Waits until a stream has done so much.
    Wait(Id, u64),
}

/// Launches, each with the earlier ones that it follows.
#[derive(Clone, Default)]
pub(crate) struct Graph(pub(crate) Vec<(Launch, Vec<usize>)>);

#[derive(Default)]
pub(crate) struct Stream {
    pub(crate) device: usize,
    pub(crate) queue: VecDeque<Work>,
    pub(crate) done: u64,
    /// The mode, and the graph unless the capture has been broken.
    pub(crate) capture: Option<(u32, Option<Graph>)>,
}

pub(crate) struct Event {
    pub(crate) device: usize,
    pub(crate) timed: bool,
    /// The stream of its last record, and how much that must have done.
    pub(crate) mark: Option<(Id, u64)>,
    pub(crate) time: Option<Instant>,
}

#[repr(align(256))]
#[derive(Clone)]
pub(crate) struct Line(pub(crate) [u8; 256]);

pub(crate) struct Allocation {
    pub(crate) bytes: usize,
    pub(crate) _lines: Vec<Line>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) last_id: Id,
    pub(crate) memory: BTreeMap<usize, Allocation>,
    /// The default stream of device d is at d.
    pub(crate) streams: BTreeMap<Id, Stream>,
    pub(crate) events: BTreeMap<Id, Event>,
    pub(crate) modules: BTreeMap<Id, (usize, Code)>,
    pub(crate) graphs: BTreeMap<Id, Graph>,
    pub(crate) executables: BTreeMap<Id, Graph>,
    /// The calls left before one is made to fail, and its status.
    pub(crate) failure: Option<(u64, u32)>,
}

pub(crate) fn ensure(holds: bool, otherwise: Status) -> Result {
    holds.then_some(()).ok_or(otherwise)
}

impl State {
    pub(crate) fn new_id(&mut self) -> Id {
        self.last_id += 1 << 20;
        self.last_id
    }

    /// The stream that `handle` means, which must be the current device's.
    pub(crate) fn stream(&mut self, handle: Id) -> Result<(Id, &mut Stream)> {
        let (id, device) = (if handle == 0 { DEVICE.get() } else { handle }, DEVICE.get());
        if handle == 0 {
            self.streams.entry(id).or_insert_with(|| Stream { device, ..Stream::default() });
        }
        let stream = self.streams.get_mut(&id).filter(|stream| stream.device == device);
        Ok((id, stream.ok_or(hipErrorInvalidHandle)?))
    }

    /// Queues `work`, or adds it to the stream's capture. Returns what the stream will then have done.
    pub(crate) fn queue(&mut self, handle: Id, work: Work) -> Result<(Id, u64)> {
        let (id, stream) = self.stream(handle)?;
        match (&mut stream.capture, work) {
            (None, work) => stream.queue.push_back(work),
            (Some((_, Some(graph))), Work::Launch(launch)) => {
                graph.0.push((launch, graph.0.len().checked_sub(1).into_iter().collect()));
            }
            (Some((_, graph)), _) => {
                return Err(graph
                    .take()
                    .map_or(hipErrorStreamCaptureInvalidated, |_| hipErrorStreamCaptureUnsupported));
            }
        }
        Ok((id, stream.done + stream.queue.len() as u64))
    }

    /// For a call that a capture forbids: unless either side is relaxed, it fails and breaks the capture.
    pub(crate) fn disturb_captures(&mut self, always: bool) -> Result {
        let captures = self.streams.values_mut().filter_map(|stream| stream.capture.as_mut());
        let forbids = |mode: u32| always || (mode != RELAXED && CAPTURE_MODE.get() != RELAXED);
        let broken = captures.filter(|(mode, _)| forbids(*mode)).map(|(_, graph)| graph.take()).count();
        ensure(broken == 0, hipErrorStreamCaptureUnsupported)
    }

    pub(crate) fn check_range(&self, address: usize, bytes: usize) -> Result {
        let holder = self.memory.range(..=address).next_back();
        ensure(
            holder.is_some_and(|(start, held)| address + bytes <= start + held.bytes),
            hipErrorInvalidValue,
        )
    }

    /// Runs a stream until it has done `mark` pieces of work, or all that it has.
    pub(crate) fn advance(&mut self, id: Id, mark: u64) -> Result {
        while let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.done < mark)
            && let Some(work) = stream.queue.pop_front()
        {
            stream.done += 1;
            self.perform(work)?;
        }
        Ok(())
    }

    /// Runs everything, the newest stream first.
    pub(crate) fn drain(&mut self) -> Result {
        let ids: Vec<_> = self.streams.keys().rev().copied().collect();
        ids.into_iter().try_for_each(|id| self.advance(id, u64::MAX))
    }

    fn perform(&mut self, work: Work) -> Result {
        match work {
            Work::Launch(launch) => return self.launch(&launch),
            // SAFETY: the device's range was checked, and the host's is the caller's promise.
            Work::Copy { to, from, bytes } => unsafe { (to as *mut u8).copy_from(from as *const u8, bytes) },
            // SAFETY: the range was checked.
            Work::Fill { to, value, bytes } => unsafe { (to as *mut u8).write_bytes(value, bytes) },
            Work::Record(id) => {
                self.events.get_mut(&id).into_iter().for_each(|event| event.time = Some(Instant::now()))
            }
            Work::Wait(stream, mark) => return self.advance(stream, mark),
            Work::Graph(id) => {
                let nodes = &self.executables.get(&id).expect("a graph was destroyed while it was queued").0;
                // The order furthest from that of making that the dependencies allow.
                let mut done = vec![false; nodes.len()];
                while let Some(next) =
                    (0..nodes.len()).rfind(|&i| !done[i] && nodes[i].1.iter().all(|&j| done[j]))
                {
                    self.launch(&nodes[next].0)?;
                    done[next] = true;
                }
            }
        }
        Ok(())
    }

    fn launch(&self, launch: &Launch) -> Result {
        let (_, code) = self.modules.get(&launch.module).expect("a module was unloaded while it was queued");
        let [x, y, z] = launch.grid;
        let sizes = [x, y, z, launch.threads, 1, launch.shared_bytes, launch.arguments.len() as u32];
        // SAFETY: the arguments are as many as the kernel takes, and `sizes` as the scheduler reads them.
        let run = |at: u32| unsafe {
            (code.run)(launch.arguments.as_ptr(), sizes.as_ptr(), at % x, at / x % y, at / x / y)
        };
        ensure((0..x * y * z).into_par_iter().all(run), hipErrorLaunchFailure)
    }
}
