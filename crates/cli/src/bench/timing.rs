//! The three ways of timing. Each returns the median in microseconds, and divides its samples by `haste`.

use std::time::{Duration, Instant};

use kernwright::gpu_core::Work;
use kernwright::{Backend, Buffer, Result};

/// Five times an H100's L2.
pub(super) const BEYOND_L2: u64 = 256 << 20;
/// Four times an MI355X's Infinity Cache.
pub(super) const BEYOND_L3: u64 = 1 << 30;
/// Eager calls are sampled until they have taken this long, but at least twice.
const BUDGET: Duration = Duration::from_millis(400);
const MOST_SAMPLES: usize = 25;
const REPLAYS: usize = 15;

/// `work` as a program would queue it: after `evicted` bytes have gone through the caches, and with the host's overhead.
pub(super) fn eager<B: Backend>(
    backend: &B,
    evicted: u64,
    haste: usize,
    work: &mut Work<'_, B>,
) -> Result<f64> {
    let eviction = Buffer::new(backend, evicted.min(backend.capabilities().limits.buffer_bytes))?;
    work(&mut backend.stream())?;
    sample(haste, || {
        backend.synchronize()?;
        eviction.clear()?;
        backend.time(work)
    })
}

/// `work` replayed from a graph, where the backend has those.
pub(super) fn replayed<B: Backend>(backend: &B, haste: usize, work: &mut Work<'_, B>) -> Result<f64> {
    backend.time_replays(REPLAYS / haste, work).map(median)
}

/// `work` on the host, with its last result.
pub(super) fn on_host<T>(mut work: impl FnMut() -> Result<T>) -> Result<(f64, T)> {
    let mut result = work()?;
    let time = sample(1, || {
        let start = Instant::now();
        result = work()?;
        Ok(start.elapsed())
    })?;
    Ok((time, result))
}

fn sample(haste: usize, mut once: impl FnMut() -> Result<Duration>) -> Result<f64> {
    let mut samples = Vec::new();
    while samples.len() < 2
        || (samples.iter().sum::<Duration>() < BUDGET / haste as u32 && samples.len() < MOST_SAMPLES / haste)
    {
        samples.push(once()?);
    }
    Ok(median(samples))
}

fn median(mut samples: Vec<Duration>) -> f64 {
    samples.sort_unstable();
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]).as_secs_f64() * 1e6 / 2.0
}
