//! What the factorisations share when a tuner tries their candidates.

use std::time::Duration;

use gpu_core::{Backend, Buffer, Result, Work, pieces};

/// Small matrices go to the device many at a time, in writes of about so many entries.
const WRITE_ENTRIES: usize = 1 << 20;

/// Fills `buffer` with `samples`, over and over. There must be some.
pub fn fill<B: Backend>(buffer: &Buffer<B>, samples: &[f32]) -> Result<()> {
    let run = samples.repeat((WRITE_ENTRIES / samples.len()).max(1));
    pieces(0..buffer.bytes() as usize / size_of::<f32>(), run.len()).try_for_each(|own| {
        buffer.view().slice((own.start * size_of::<f32>()) as u64..buffer.bytes())?.write(&run[..own.len()])
    })
}

/// The time of one `run`. With another already queued, the host's time to queue it is hidden, as it is in a program.
pub fn time<B: Backend>(backend: &B, run: &mut Work<'_, B>) -> Result<Duration> {
    run(&mut backend.stream())?;
    backend.time(run)
}

/// The relative error that a column of so many `rows` may have in f32: the manual's c eps.
pub fn error_bound(rows: usize) -> f64 {
    const EPSILONS: f64 = 12.0;
    const MOST_COUNTED_ROWS: usize = 4096;
    EPSILONS * (rows.min(MOST_COUNTED_ROWS) as f64).sqrt() * f64::from(f32::EPSILON)
}
