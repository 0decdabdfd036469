//! Records a plan as a graph that can run on any buffers.
//!
//! The graph's kernels read their addresses from an argument block. A run is a small launch that fills the
//! block, and then the graph. An event makes each run wait for the one before, on whatever stream, so the
//! block never serves two at once. The graph itself never changes.

use std::sync::{Mutex, MutexGuard, PoisonError};

use gpu_core::{ArtifactFormat, Kernel, Launch, Plan, Result};

use crate::calls::Entered;
use crate::owned::{Arguments, Event, Executable, Graph};
use crate::{Function, Hip, Memory, Stream};

/// With fewer launches than this, the work round a graph costs more than it saves.
const FEWEST_LAUNCHES: usize = 8;
/// The addresses that a block holds.
const SLOTS: usize = 16;
const BIND: &str = "struct Binding { unsigned long long *block, addresses[SLOTS]; };
extern \"C\" __global__ void bind_addresses(const Binding binding) { binding.block[threadIdx.x] = binding.addresses[threadIdx.x]; }";

/// A plan as a HIP graph.
pub struct Recording {
    /// Locked while a run is queued. It is `None` only once it has gone back to the pool.
    replay: Mutex<Option<Replay>>,
    /// What fills the block.
    bind_function: Function,
    bind_launch: Launch,
    gpu: Hip,
}

struct Replay {
    graph: Executable,
    block: Memory,
    /// The end of the latest run.
    done: Event,
}

/// What dropped recordings leave. A graph must outlive its runs, and freeing a block would wait for the whole
/// device and break any capture in progress, so both stay until their last run has ended.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Leftovers>);

#[derive(Default)]
struct Leftovers {
    /// Those whose last run may not have ended.
    retired: Vec<Replay>,
    /// Blocks that no run uses.
    spare: Vec<Memory>,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, Leftovers> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn block(&self, entered: &Entered) -> Result<Memory> {
        let Leftovers { retired, spare } = &mut *self.lock();
        spare.extend(retired.extract_if(.., |replay| !replay.done.is_pending()).map(|replay| replay.block));
        spare.pop().map_or_else(|| Memory::new(entered, size_of::<[u64; SLOTS]>() as u64), Ok)
    }
}

impl Recording {
    pub(crate) fn new(gpu: &Hip, plan: &Plan, kernels: &[Function]) -> Result<Option<Self>> {
        if plan.launches.len() < FEWEST_LAUNCHES || plan.slots.len() > SLOTS {
            return Ok(None);
        }
        let kernel = Kernel::from_text(ArtifactFormat::HipSource, "bind_addresses", &[BIND])
            .with("SLOTS", SLOTS as i32);
        let bind_function = gpu.load(&kernel)?;
        let bind_launch = Plan::default().launch(kernel, [1; 3], SLOTS).clone();
        let entered = gpu.enter()?;
        let (done, block) = (Event::new(&entered, false)?, gpu.0.pool.block(&entered)?);
        let launches = plan.launches.iter().map(|launch| {
            (&*kernels[launch.kernel].0, launch, Arguments::new(launch.indirect_words(block.address)))
        });
        match Graph::new(&entered, launches).and_then(|graph| graph.instantiate(&entered)) {
            Ok(graph) => Ok(Some(Self {
                replay: Mutex::new(Some(Replay { graph, block, done })),
                bind_function,
                bind_launch,
                gpu: gpu.clone(),
            })),
            Err(error) => {
                log::warn!("launches are made one by one, since {error}");
                gpu.0.pool.lock().spare.push(block);
                Ok(None)
            }
        }
    }

    pub(crate) fn replay(&self, stream: &Stream<'_>, addresses: &[u64]) -> Result<()> {
        let mut locked = self.replay.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(Replay { graph, block, done }) = &mut *locked else { return Ok(()) };
        done.precede(stream)?;
        let arguments = Arguments::new([block.address].into_iter().chain(addresses.iter().copied()))?;
        let queued = self
            .bind_function
            .0
            .launch(stream, &self.bind_launch, arguments)
            .and_then(|()| graph.launch(stream));
        // Even a run that failed half way may have queued a write to the block.
        queued.and(done.record(stream))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let replay = self.replay.get_mut().unwrap_or_else(PoisonError::into_inner).take();
        self.gpu.0.pool.lock().retired.extend(replay);
    }
}
