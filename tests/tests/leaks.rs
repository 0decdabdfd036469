//! Calls over changing shapes leave nothing behind. It is a program of its own, since it counts every allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering::Relaxed};

use gpu_core::{Backend, Result};
use kernwright_cuda::Cuda;
use kernwright_mxfp4::{self as mxfp4, Activations, ScaleRule, bf16};
use kernwright_qr::{self as qr, Routine};
use kernwright_tests::{present, record};
use kernwright_wgpu::Wgpu;

static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size() as isize, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

/// One of three operations, on one of hundreds of shapes.
fn call<B: Backend>(gpu: &B, index: usize) -> Result<()> {
    let [x, y, z] = [5, 7, 17].map(|modulus| 1 + index % modulus);
    let ones = |count| vec![bf16::ONE; count];
    match index % 3 {
        0 => qr::perform(gpu, &Routine::geqrf([x, z, y]), &[&vec![1f32; x * y * z]], &Default::default())
            .map(drop),
        1 => mxfp4::quantize(gpu, &ones(32 * y * z), z, 32 * y, ScaleRule::Even).map(drop),
        _ => {
            let weights = mxfp4::host::quantize(&ones(32 * x * z), z, 32 * x, ScaleRule::Even)?;
            mxfp4::matmul(gpu, &ones(32 * x * y), y, &weights, Activations::Bf16, &Default::default())
                .map(drop)
        }
    }
}

/// wgpu's record of a buffer is on this heap, so there a device's leak shows too. A software device makes fewer
/// calls, unless `KERNWRIGHT_TEST_CALLS` says how many.
fn expect_no_leak<B: Backend>(row: &str, opened: Result<B>) {
    let Some(gpu) = present(row, opened) else { return };
    let asked = std::env::var("KERNWRIGHT_TEST_CALLS").ok().map(|count| count.parse().unwrap());
    let calls: usize = asked.unwrap_or(if gpu.capabilities().identity.software { 4_000 } else { 100_000 });
    let live_after = |indices: std::ops::Range<usize>| {
        indices.into_iter().try_for_each(|index| call(&gpu, index)).and_then(|()| gpu.synchronize()).unwrap();
        LIVE_BYTES.load(Relaxed)
    };
    // The first calls meet every shape, and so compile every kernel.
    let every_shape = 3 * 5 * 7 * 17;
    let (before, after) = (live_after(0..every_shape), live_after(every_shape..calls));
    let grown = after - before;
    assert!(grown < (calls - every_shape) as isize, "{row}: {grown} bytes more after {calls} calls");
    record(row, [1, 0, 0, 0], &format!("{calls} calls"));
}

#[test]
fn on_each_backend() {
    expect_no_leak("wgpu, leaks", Wgpu::open(0));
    expect_no_leak("cuda, leaks", Cuda::open(0));
}
