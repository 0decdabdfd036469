//! Factors matrices in place, in a cudarc program's own slices and on its own stream.
//!
//! It links `kernwright-qr` and `kernwright-cuda`, and no other backend.

use kernwright_cuda::interop::cudarc_0_19::{self as interop, cudarc::driver::CudaContext};
use kernwright_qr::{Geqrf, Options, Problem};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // cudarc panics where there is no driver; this says so instead.
    kernwright_cuda::Cuda::device_count()?;
    let stream = CudaContext::new(0)?.new_stream()?;
    let mut a = stream.clone_htod(&[3.0f32, 1.0, 4.0, 2.0].repeat(1000))?;

    let gpu = interop::backend(stream.clone())?;
    let qr = Geqrf::prepare(&gpu, Problem::new([1000, 2, 2]).in_place(), &Options::default())?;
    let mut tau = stream.alloc_zeros::<f32>(2000)?;
    let mut scratch = stream.alloc_zeros::<u8>(qr.scratch_bytes().max(1) as usize)?;
    qr.run_in_place(
        &mut interop::stream(&stream),
        interop::lend_mut(&gpu, &stream, &mut a)?.view(),
        interop::lend_mut(&gpu, &stream, &mut tau)?.view(),
        interop::lend_mut(&gpu, &stream, &mut scratch)?.view(),
    )?;

    let (h, tau) = (stream.clone_dtoh(&a)?, stream.clone_dtoh(&tau)?);
    println!("the last H is {:?}, and its tau {:?}", &h[3996..], &tau[1998..]);
    assert!(h[3996..].iter().zip([-5.0, -2.2, 0.5, 0.4]).all(|(found, right)| (found - right).abs() < 1e-6));
    Ok(())
}
