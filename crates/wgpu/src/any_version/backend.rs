//! [`Backend`] for [`Wgpu`]: memory and transfers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{PoisonError, mpsc};
use std::time::{Duration, Instant};

use gpu_core::{Backend, Capabilities, Job, Kernel, Placement, Plan, Result, Work, copy_through_host};
use wgpu::BufferUsages;

use super::context::{Memory, WORD};
use super::device::Wgpu;
use super::dispatch::Dispatches;
use super::error::{driver_error, lost};
use super::pipeline::Pipeline;
use super::uniforms::Recording;
use super::wgpu;

/// Where a run is recorded: the caller's encoder, or else one that is submitted at once.
pub struct Stream<'a>(pub(crate) Option<&'a mut wgpu::CommandEncoder>);

impl Backend for Wgpu {
    type Memory = Memory;
    type Compiled = Pipeline;
    type Recording = Recording;
    type Stream<'a> = Stream<'a>;

    fn capabilities(&self) -> &Capabilities {
        &self.0.capabilities
    }

    fn id(&self) -> u64 {
        fingerprint(&self.0.context.device)
    }

    fn stream(&self) -> Stream<'_> {
        Stream(None)
    }

    fn allocate(&self, bytes: u64) -> Result<(Memory, Placement)> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        let buffer = self.0.context.create_buffer(bytes.max(1).next_multiple_of(WORD), usage)?;
        let placement = Placement::new(fingerprint(&buffer), 0);
        Ok((Memory(buffer), placement))
    }

    fn write(&self, memory: &Memory, offset: u64, data: &[u8]) -> Result<()> {
        memory.extent().locate(offset, data.len() as u64, true)?;
        let end = offset + data.len() as u64;
        // The bytes at either end that fill no whole word are merged with what is there.
        let head = ((offset.next_multiple_of(WORD) - offset) as usize).min(data.len());
        let tail = ((end % WORD) as usize).min(data.len() - head);
        let (head_data, rest) = data.split_at(head);
        let (body, tail_data) = rest.split_at(rest.len() - tail);
        let put = |at: u64, bytes: &[u8]| {
            self.0.context.guarded("copying to the device", bytes.len() as u64, || {
                self.0.context.queue.write_buffer(&memory.0, at, bytes);
                // Without a submission the staging copy would stay allocated.
                self.0.context.queue.submit([]);
            })
        };
        for (at, part) in [(offset, head_data), (end - tail as u64, tail_data)] {
            if !part.is_empty() {
                let mut word = [0; WORD as usize];
                self.read(memory, at - at % WORD, &mut word)?;
                word[(at % WORD) as usize..][..part.len()].copy_from_slice(part);
                put(at - at % WORD, &word)?;
            }
        }
        if body.is_empty() { Ok(()) } else { put(offset + head as u64, body) }
    }

    fn read(&self, memory: &Memory, offset: u64, data: &mut [u8]) -> Result<()> {
        const OPERATION: &str = "copying from the device";
        memory.extent().locate(offset, data.len() as u64, false)?;
        let skip = offset % WORD;
        let size = (skip + data.len() as u64).next_multiple_of(WORD);
        let staging = self.0.context.create_buffer(size, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
        self.0.context.submit(OPERATION, |encoder| {
            encoder.copy_buffer_to_buffer(&memory.0, offset - skip, &staging, 0, size)
        })?;
        let (sender, mapped) = mpsc::channel();
        let map = || staging.map_async(wgpu::MapMode::Read, .., move |outcome| drop(sender.send(outcome)));
        let asked = self.0.context.guarded(OPERATION, size, map);
        self.synchronize().and(asked)?;
        let outcome = mapped.recv().map_err(|error| driver_error(OPERATION, error))?;
        outcome.map_err(|error| driver_error(OPERATION, error))?;
        let bytes = staging.get_mapped_range(..).map_err(|error| driver_error(OPERATION, error))?;
        data.copy_from_slice(&bytes[skip as usize..][..data.len()]);
        Ok(())
    }

    fn copy(&self, (from, start): (&Memory, u64), (to, offset): (&Memory, u64), bytes: u64) -> Result<()> {
        from.extent().locate(start, bytes, false).and(to.extent().locate(offset, bytes, true))?;
        // wgpu copies whole words, and only from one buffer to another.
        if from.0 == to.0 || [start, offset, bytes].iter().any(|size| !size.is_multiple_of(WORD)) {
            return copy_through_host(self, (from, start), (to, offset), bytes);
        }
        self.0.context.submit("copying on the device", |encoder| {
            encoder.copy_buffer_to_buffer(&from.0, start, &to.0, offset, bytes)
        })
    }

    fn clear(&self, memory: &Memory) -> Result<()> {
        self.0.context.submit("clearing device memory", |encoder| encoder.clear_buffer(&memory.0, 0, None))
    }

    fn compile(&self, kernel: &Kernel) -> Result<Pipeline> {
        self.0.pipelines.loaded(kernel, || Pipeline::new(&self.0.context, kernel))
    }

    fn record(&self, plan: &Plan, _: &[Pipeline]) -> Result<Option<Recording>> {
        self.0.uniforms.prepare(&self.0.context)?;
        if plan.launches.is_empty() {
            return Ok(None);
        }
        Recording::new(&self.0.context, plan).map(Some)
    }

    fn launch(&self, stream: &mut Stream<'_>, job: Job<'_, Self>) -> Result<()> {
        let dispatches = Dispatches::bind(&self.0.context, &self.0.uniforms, &job)?;
        match &mut stream.0 {
            Some(encoder) => self.0.context.guarded("recording kernels", 0, || dispatches.encode(encoder)),
            None => self.0.context.submit("launching kernels", |encoder| dispatches.encode(encoder)),
        }
    }

    fn synchronize(&self) -> Result<()> {
        const OPERATION: &str = "waiting for the device";
        // wgpu panics if the driver reports the loss during the wait.
        let poll = AssertUnwindSafe(|| self.0.context.device.poll(wgpu::PollType::wait_indefinitely()));
        catch_unwind(poll).map_err(|_| lost(OPERATION))?.map_err(|error| driver_error(OPERATION, error))?;
        // A lost device drops all work in silence. Its one callback may be the caller's, so this asks instead.
        self.0.context.filled_buffer(&[0; WORD as usize], BufferUsages::MAP_WRITE).map(drop)
    }

    /// Records `work` before the clock starts, and often enough that submitting and waiting count for little.
    fn time_replays(&self, replays: usize, work: &mut Work<'_, Self>) -> Result<Vec<Duration>> {
        const OPERATION: &str = "timing kernels";
        // A sample repeats the work to last about this long, but no more than so often.
        const SAMPLE: Duration = Duration::from_millis(5);
        const MOST_REPEATS: u32 = 16;
        // A device that has not been timed for so long is first kept busy for so long.
        const IDLE: Duration = Duration::from_millis(50);
        const WARMING: Duration = Duration::from_secs(1);
        let called = Instant::now();
        let mut sample = |repeats: u32| {
            let mut encoder = self.0.context.device.create_command_encoder(&Default::default());
            (0..repeats).try_for_each(|_| work(&mut Stream(Some(&mut encoder))))?;
            let commands = self.0.context.guarded(OPERATION, 0, || encoder.finish())?;
            self.synchronize()?;
            let start = Instant::now();
            self.0.context.guarded(OPERATION, 0, || self.0.context.queue.submit([commands]))?;
            self.synchronize().map(|()| start.elapsed() / repeats)
        };
        sample(1)?;
        let repeats = (SAMPLE.div_duration_f64(sample(1)?) as u32).clamp(1, MOST_REPEATS);
        // A driver lowers the clocks of a device that has stood idle, and is slow to raise them.
        let last_timed = || self.0.last_timed.lock().unwrap_or_else(PoisonError::into_inner);
        let is_warm =
            self.0.capabilities.identity.software || last_timed().is_some_and(|end| called - end < IDLE);
        let start = Instant::now();
        while !is_warm && start.elapsed() < WARMING {
            sample(4 * repeats)?;
        }
        let times = (0..replays).map(|_| sample(repeats)).collect();
        *last_timed() = Some(Instant::now());
        times
    }
}

/// A number for a wgpu object, which hashes by identity.
pub(crate) fn fingerprint(object: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    object.hash(&mut hasher);
    hasher.finish()
}
