//! MXFP4 weights as a candle custom op, on candle's own memory and CUDA stream.

use candle_core::backend::BackendStorage;
use candle_core::{
    CpuStorage, CudaStorage, CustomOp1, DType, Device, Error, Layout, Result, Shape, Tensor, bail,
};
use kernwright_cuda::Cuda;
use kernwright_cuda::interop::cudarc_0_19 as interop;
use kernwright_mxfp4::{self as mxfp4, Activations, DeviceMatrix, Matmul, Matrix, Options, Problem, bf16};

/// Multiplies bf16 rows by the transpose of its weights.
struct Linear {
    gpu: Cuda,
    weights: DeviceMatrix<Cuda>,
    matmul: Matmul<Cuda>,
}

impl Linear {
    /// Compiles everything that up to `most_rows` rows need.
    fn new(
        gpu: Cuda,
        weights: &Matrix<'_>,
        most_rows: usize,
    ) -> std::result::Result<Self, Box<dyn std::error::Error>> {
        let weights = DeviceMatrix::upload(&gpu, &mxfp4::host::convert(weights, mxfp4::Layout::Prepacked)?)?;
        let problem = Problem::new(0..=most_rows, weights.format()).with_activations(Activations::Bf16);
        Ok(Self { matmul: Matmul::prepare(&gpu, problem, &Options::default())?, gpu, weights })
    }
}

impl CustomOp1 for Linear {
    fn name(&self) -> &'static str {
        "kernwright-mxfp4-linear"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        bail!("the weights are on a GPU, so the input must be too")
    }

    fn cuda_fwd(&self, storage: &CudaStorage, layout: &Layout) -> Result<(CudaStorage, Shape)> {
        let ((rows, columns), format) = (layout.shape().dims2()?, self.weights.format());
        let Some((start, end)) = layout.contiguous_offsets().filter(|_| columns == format.columns()) else {
            bail!("the input must be contiguous, with {} columns", format.columns())
        };
        let (device, a) = (storage.device(), storage.as_cuda_slice::<bf16>()?.slice(start..end));
        let (gpu, stream) = (&self.gpu, device.cuda_stream());
        // SAFETY: the run writes all of C, and scratch may hold anything.
        let (mut c, mut scratch) = unsafe {
            (
                device.alloc::<bf16>(rows * format.rows())?,
                device.alloc::<u8>(self.matmul.scratch_bytes().max(1) as usize)?,
            )
        };
        let mut run = || {
            let (a, c) = (interop::lend(gpu, &stream, &a)?, interop::lend_mut(gpu, &stream, &mut c)?);
            let scratch = interop::lend_mut(gpu, &stream, &mut scratch)?;
            self.matmul.run(
                &mut interop::stream(&stream),
                rows,
                a.view(),
                self.weights.view(),
                c.view(),
                scratch.view(),
            )
        };
        run().map_err(Error::wrap)?;
        Ok((CudaStorage::wrap_cuda_slice(c, device.clone()), (rows, format.rows()).into()))
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let (n, k, device) = (512, 256, Device::new_cuda(0)?);
    let values = Tensor::randn(0f32, 1.0, n * k, &Device::Cpu)?.to_vec1::<f32>()?;
    let weights = mxfp4::host::quantize(&values, n, k, mxfp4::ScaleRule::default())?;
    let linear = Linear::new(interop::backend(device.as_cuda_device()?.cuda_stream())?, &weights, 16)?;

    let x = Tensor::randn(0f32, 1.0, (8, k), &device)?.to_dtype(DType::BF16)?;
    let y = x.apply_op1_no_bwd(&linear)?.to_dtype(DType::F32)?;

    let decoded = Tensor::from_vec(mxfp4::host::dequantize::<f32>(&weights), (n, k), &device)?;
    let exact = x.to_dtype(DType::F32)?.matmul(&decoded.t()?)?;
    let error = ((y - &exact)?.abs()?.max_all()? / exact.abs()?.max_all()?)?.to_scalar::<f32>()?;
    println!("the largest error is {error:.1e} of the largest output");
    assert!(error < 1.0 / 128.0);
    Ok(())
}
