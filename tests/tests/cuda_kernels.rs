//! Compiles the CUDA kernels for each supported architecture. It needs NVRTC, but no GPU.

use gpu_core::{Backend, Capabilities, ElementType, Kernel, Result, profiles};
use kernwright_conformance::Collector;
use kernwright_cuda::Nvrtc;
use kernwright_mxfp4::{self as mxfp4, Activations, Format, Layout};
use kernwright_qr as qr;
use kernwright_tests::{present, record};
use rayon::prelude::*;

/// The kernels of every candidate, over shapes that reach each size of block.
fn kernels(caps: Capabilities) -> Result<Vec<Kernel>> {
    let device = Collector::new(caps);
    for rows in [32, 64, 128, 256, 512, 1024, 4096, 8192] {
        let problem = qr::Problem::new([4, rows, 300]);
        for candidate in qr::candidates(&problem, qr::Accuracy::Fast, device.capabilities()) {
            let options = qr::Options::default().with_accuracy(qr::Accuracy::Fast).with_candidate(candidate);
            qr::Geqrf::prepare(&device, problem, &options)?;
        }
    }
    for (m, n, k) in
        [(1, 28672, 8192), (16, 2112, 7168), (32, 4096, 512), (64, 7168, 2048), (4096, 4096, 4096)]
    {
        let problem = mxfp4::Problem::new(m..=m, Format::new(n, k, Layout::Prepacked)?);
        for candidate in mxfp4::candidates(&problem, m, device.capabilities()) {
            mxfp4::Matmul::prepare(
                &device,
                problem.clone(),
                &mxfp4::Options::default().with_candidate(candidate),
            )?;
        }
    }
    for &layout in Layout::ALL {
        let format = Format::new(4096, 4096, layout)?;
        for (m, activations) in [
            (4, Activations::Bf16),
            (512, Activations::Bf16),
            (4, Activations::default()),
            (4, Activations::F16),
            (512, Activations::F16),
        ] {
            let problem = mxfp4::Problem::new(m..=m, format).with_activations(activations);
            mxfp4::Matmul::prepare(&device, problem, &mxfp4::Options::default())?;
        }
        mxfp4::Convert::prepare(&device, format, Layout::Plain)?;
    }
    for element in [ElementType::Bf16, ElementType::F16, ElementType::F32] {
        mxfp4::Quantize::prepare(&device, 1, 32, element, mxfp4::ScaleRule::Even)?;
        mxfp4::Dequantize::prepare(&device, 1, 32, element)?;
    }
    Ok(device.kernels())
}

fn compile(caps: Capabilities) {
    let architecture = caps.identity.architecture.clone();
    let row = format!("cuda (compiled only): {architecture}");
    let Some(nvrtc) = present(&row, Nvrtc::find()) else { return };
    let kernels = kernels(caps).unwrap();
    let failures: Vec<_> =
        kernels.par_iter().filter_map(|kernel| nvrtc.compile(kernel, &architecture).err()).collect();
    record(&row, [kernels.len() - failures.len(), failures.len(), 0, 0], "");
    assert!(failures.is_empty(), "{}", failures[0]);
    for entry in
        ["qr_strip", "qr_probe", "qr_check", "qr_panel", "mxfp4_fused", "mxfp4_streamed", "mxfp4_multiply"]
    {
        assert!(kernels.iter().any(|kernel| kernel.entry() == entry), "{entry} was not among the kernels");
    }
}

#[test]
fn sm_80() {
    compile(profiles::a100());
}

#[test]
fn sm_90a() {
    compile(profiles::h100());
}

#[test]
fn sm_100a() {
    compile(profiles::b200());
}
