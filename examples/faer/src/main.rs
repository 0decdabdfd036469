//! Times many small least-squares problems from host data: on wgpu, transfers included, and with faer on every core.

use std::time::Instant;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::qr::no_pivoting::{factor, solve};
use faer::{Mat, MatRef, Par};
use kernwright::qr::Fit;
use kernwright::{BackendChoice, Device};
use rayon::prelude::*;

const BATCH: usize = 100_000;
const ROWS: usize = 16;
const COLUMNS: usize = 4;
/// The systems that share one set of faer's workspaces.
const TASK: usize = 500;

fn with_faer(a: &[f32], b: &[f32]) -> Vec<f32> {
    let mut x = vec![0.0; BATCH * COLUMNS];
    let tasks = x
        .par_chunks_mut(TASK * COLUMNS)
        .zip(a.par_chunks(TASK * ROWS * COLUMNS))
        .zip(b.par_chunks(TASK * ROWS));
    tasks.for_each(|((x, a), b)| {
        let block = factor::recommended_block_size::<f32>(ROWS, COLUMNS);
        let needs = factor::qr_in_place_scratch::<f32>(ROWS, COLUMNS, block, Par::Seq, Default::default())
            .or(solve::solve_lstsq_in_place_scratch::<f32>(ROWS, COLUMNS, block, 1, Par::Seq));
        let mut memory = MemBuffer::new(needs);
        let (mut h, mut t, mut side) =
            (Mat::zeros(ROWS, COLUMNS), Mat::zeros(block, COLUMNS), Mat::zeros(ROWS, 1));
        for ((x, a), b) in x.chunks_mut(COLUMNS).zip(a.chunks(ROWS * COLUMNS)).zip(b.chunks(ROWS)) {
            let stack = MemStack::new(&mut memory);
            h.copy_from(MatRef::from_row_major_slice(a, ROWS, COLUMNS));
            side.col_as_slice_mut(0).copy_from_slice(b);
            factor::qr_in_place(h.as_mut(), t.as_mut(), Par::Seq, stack, Default::default());
            solve::solve_lstsq_in_place(h.as_ref(), t.as_ref(), h.as_ref(), side.as_mut(), Par::Seq, stack);
            x.copy_from_slice(&side.col_as_slice(0)[..COLUMNS]);
        }
    });
    x
}

/// Prints the median time of `work`, and returns its result.
fn timed<T>(name: impl std::fmt::Display, mut work: impl FnMut() -> T) -> T {
    let mut once = |_| {
        let start = Instant::now();
        work();
        start.elapsed()
    };
    let mut times: Vec<_> = (0..51).map(&mut once).collect();
    times.sort_unstable();
    println!("{name}: {:.2?}", times[25]);
    work()
}

fn main() -> kernwright::Result<()> {
    let random = |count| (0..count).map(|_| fastrand::f32() - 0.5).collect::<Vec<_>>();
    let (a, b) = (random(BATCH * ROWS * COLUMNS), random(BATCH * ROWS));
    let device = Device::open(BackendChoice::Wgpu, 0)?;
    let ours = timed(&device, || device.lstsq(&a, [BATCH, ROWS, COLUMNS], &b, 1, Fit::default()))?.x;
    let theirs = timed(format!("faer on {} threads", rayon::current_num_threads()), || with_faer(&a, &b));
    assert!(ours.iter().zip(theirs).all(|(x, y)| (x - y).abs() < 1e-4), "the solutions differ");
    Ok(())
}
