//! Host memory that runs out is an error, wherever in a call it does.

use std::alloc::{GlobalAlloc, Layout as Request, System};
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};

use kernwright_mxfp4::experts::{Projection, Routed, SwiGlu};
use kernwright_mxfp4::gpu_core::{Error, Result};
use kernwright_mxfp4::{Activations, Layout, Matrix, ScaleRule, bf16, host};
use kernwright_wgpu::Wgpu;

/// Every allocation that grows with the operands below is at least this large, and every other is smaller.
const LARGE_BYTES: usize = 192 << 10;

/// The large allocations that may still succeed before one fails, or a negative number if all may.
static ALLOWED: AtomicIsize = AtomicIsize::new(-1);

struct Limited;

// SAFETY: it passes each call on to the system's allocator, or reports failure.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, request: Request) -> *mut u8 {
        if request.size() >= LARGE_BYTES && ALLOWED.fetch_sub(1, SeqCst) == 0 {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(request) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, request: Request) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, request) }
    }
}

#[global_allocator]
static ALLOCATOR: Limited = Limited;

/// Fails each of the first `most` large allocations of `call` in turn, until it makes no more.
fn fail_each<T>(name: &str, most: isize, call: impl Fn() -> Result<T>) {
    for allowed in 0..most {
        ALLOWED.store(allowed, SeqCst);
        let outcome = call().map(drop);
        if ALLOWED.swap(-1, SeqCst) >= 0 {
            return assert!(
                allowed > 0 && outcome.is_ok(),
                "{name} made {allowed} large allocations: {outcome:?}"
            );
        }
        assert!(
            matches!(outcome, Err(Error::OutOfMemory { .. })),
            "{name}, allocation {allowed}: {outcome:?}"
        );
    }
}

/// It is one test, since the allocator is the whole process's.
#[test]
fn every_large_allocation_may_fail() {
    let (rule, all) = (ScaleRule::Even, isize::MAX);
    let (rows, k) = (2048, 4096);
    let values = vec![bf16::ONE; rows * k];
    let large = host::quantize(&values, rows, k, rule).unwrap();
    fail_each("quantize", all, || host::quantize(&values, rows, k, rule));
    fail_each("dequantize", all, || host::try_dequantize::<bf16>(&large));
    fail_each("convert", all, || host::convert(&large, Layout::Prepacked));

    let (m, n, k) = (256, 256, 1024);
    let (a, weights) = (&values[..m * k], host::quantize(&values[..n * k], n, k, rule).unwrap());
    for activations in [Activations::default(), Activations::Bf16] {
        fail_each("matmul", all, || host::matmul(a, m, &weights, activations));
    }
    let down: Matrix<'_> = host::quantize(&values[..256 * n / 2], 256, n / 2, rule).unwrap();
    let stacks = [&weights, &down].map(|weights| Projection { weights, bias: None });
    let routed = Routed { x: a, ids: &[0; 256][..], gates: &[1.0; 256][..] };
    fail_each("layer", all, || {
        host::layer::<_, f32>(routed, 1, stacks, Activations::Bf16, SwiGlu::default())
    });

    // On a device the results come first, and later allocations are the driver's.
    let gpu = Wgpu::open(0).expect("the tests need a wgpu device, such as lavapipe");
    fail_each("quantize on a device", 2, || kernwright_mxfp4::quantize(&gpu, &values, rows, 4096, rule));
    fail_each("dequantize on a device", 1, || kernwright_mxfp4::dequantize::<_, bf16>(&gpu, &large));
}
