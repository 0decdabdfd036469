//! Prepared operations that run on a framework's CUDA tensors and stream.
//!
//! Each `run` returns false, having done nothing, if it needs a contiguous copy of a tensor.

use kernwright::cuda::Cuda;
use kernwright::mxfp4::{self, BLOCK, MatrixView};
use kernwright::qr::{self, Strides};
use kernwright::tuning::{Mode, Tuner};
use pyo3::prelude::*;

use crate::dlpack::Gpu;
use crate::error::detached;
use crate::settings::{self, FormatName};

type Tensor<'a, 'py> = &'a Bound<'py, PyAny>;

/// Measuring waits for the device, which would break a capture.
fn tuner(capturing: bool) -> kernwright::Result<Tuner> {
    let tuner = Tuner::shared()?;
    Ok(if capturing && tuner.mode() == Mode::Tune { tuner.with_mode(Mode::Frozen) } else { tuner })
}

/// QR of strided A into column-major H. `how` is whether it is to be reproducible, and whether the
/// caller is capturing a graph.
#[pyclass(frozen)]
pub(crate) struct Geqrf {
    gpu: Gpu,
    qr: qr::Geqrf<Cuda>,
    #[pyo3(get)]
    scratch_bytes: u64,
}

#[pymethods]
impl Geqrf {
    #[new]
    fn new(
        py: Python<'_>,
        device: usize,
        shape: [usize; 3],
        strides: [usize; 3],
        accuracy: &str,
        how: (bool, bool),
    ) -> PyResult<Self> {
        detached(py, || {
            let (gpu, [matrix, row, column]) = (Gpu::open(device)?, strides);
            let problem = qr::Problem::new(shape).with_input(Strides { matrix, row, column });
            let qr = qr::Geqrf::prepare(
                &gpu.backend,
                problem,
                &settings::qr_options(accuracy, how.0)?.with_tuner(tuner(how.1)?),
            )?;
            Ok(Self { gpu, scratch_bytes: qr.scratch_bytes(), qr })
        })
    }

    fn run(
        &self,
        stream: usize,
        a: Tensor,
        h: Tensor,
        tau: Tensor,
        scratch: Option<Tensor>,
    ) -> PyResult<bool> {
        self.gpu.lend(
            a.py(),
            stream,
            ([Some(a), Some(h), Some(tau), scratch], false),
            |stream, [a, h, tau, scratch]| self.qr.run(stream, a, h, tau, scratch),
        )
    }
}

/// Quantisation of so many blocks.
#[pyclass(frozen)]
pub(crate) struct Quantize {
    gpu: Gpu,
    quantize: mxfp4::Quantize<Cuda>,
}

#[pymethods]
impl Quantize {
    #[new]
    fn new(py: Python<'_>, device: usize, blocks: usize, dtype: &str, rule: &str) -> PyResult<Self> {
        detached(py, || {
            let (gpu, element) = (Gpu::open(device)?, settings::element(dtype)?);
            Ok(Self {
                quantize: mxfp4::Quantize::prepare(&gpu.backend, blocks, BLOCK, element, rule.parse()?)?,
                gpu,
            })
        })
    }

    fn run(&self, stream: usize, values: Tensor, codes: Tensor, scales: Tensor) -> PyResult<bool> {
        self.gpu.lend(
            values.py(),
            stream,
            ([values, codes, scales].map(Some), true),
            |stream, [values, codes, scales]| {
                self.quantize.run(
                    stream,
                    self.quantize.format().rows(),
                    values,
                    MatrixView::new(codes, scales),
                )
            },
        )
    }
}

/// Decoding of so many blocks.
#[pyclass(frozen)]
pub(crate) struct Dequantize {
    gpu: Gpu,
    dequantize: mxfp4::Dequantize<Cuda>,
    blocks: usize,
}

#[pymethods]
impl Dequantize {
    #[new]
    fn new(py: Python<'_>, device: usize, blocks: usize, dtype: &str) -> PyResult<Self> {
        detached(py, || {
            let (gpu, element) = (Gpu::open(device)?, settings::element(dtype)?);
            Ok(Self {
                dequantize: mxfp4::Dequantize::prepare(&gpu.backend, blocks, BLOCK, element)?,
                gpu,
                blocks,
            })
        })
    }

    fn run(&self, stream: usize, codes: Tensor, scales: Tensor, values: Tensor) -> PyResult<bool> {
        self.gpu.lend(
            values.py(),
            stream,
            ([codes, scales, values].map(Some), true),
            |stream, [codes, scales, values]| {
                self.dequantize.run(stream, self.blocks, MatrixView::new(codes, scales), values)
            },
        )
    }
}

/// A change of layout.
#[pyclass(frozen)]
pub(crate) struct Convert {
    gpu: Gpu,
    convert: mxfp4::Convert<Cuda>,
}

#[pymethods]
impl Convert {
    #[new]
    fn new(py: Python<'_>, device: usize, matrix: FormatName, layout: &str) -> PyResult<Self> {
        detached(py, || {
            let (gpu, from, to) = (Gpu::open(device)?, settings::format(&matrix)?, settings::layout(layout)?);
            Ok(Self { convert: mxfp4::Convert::prepare(&gpu.backend, from, to)?, gpu })
        })
    }

    fn run(
        &self,
        stream: usize,
        codes: Tensor,
        scales: Tensor,
        new_codes: Tensor,
        new_scales: Tensor,
    ) -> PyResult<bool> {
        let tensors = [codes, scales, new_codes, new_scales].map(Some);
        self.gpu.lend(
            codes.py(),
            stream,
            (tensors, true),
            |stream, [codes, scales, new_codes, new_scales]| {
                self.convert.run(
                    stream,
                    MatrixView::new(codes, scales),
                    MatrixView::new(new_codes, new_scales),
                )
            },
        )
    }
}

/// Multiplication of so many rows. `how` is as for [`Geqrf`].
#[pyclass(frozen)]
pub(crate) struct Matmul {
    gpu: Gpu,
    matmul: mxfp4::Matmul<Cuda>,
    rows: usize,
    #[pyo3(get)]
    scratch_bytes: u64,
}

#[pymethods]
impl Matmul {
    #[new]
    fn new(
        py: Python<'_>,
        device: usize,
        rows: usize,
        weights: FormatName,
        activations: &str,
        rule: &str,
        how: (bool, bool),
    ) -> PyResult<Self> {
        detached(py, || {
            let gpu = Gpu::open(device)?;
            let problem = mxfp4::Problem::new(rows..=rows, settings::format(&weights)?)
                .with_activations(settings::activations(activations, rule)?);
            let matmul = mxfp4::Matmul::prepare(
                &gpu.backend,
                problem,
                &settings::matmul_options(how.0).with_tuner(tuner(how.1)?),
            )?;
            Ok(Self { gpu, scratch_bytes: matmul.scratch_bytes(), matmul, rows })
        })
    }

    fn run(
        &self,
        stream: usize,
        a: Tensor,
        codes: Tensor,
        scales: Tensor,
        c: Tensor,
        scratch: Option<Tensor>,
    ) -> PyResult<bool> {
        let tensors = [Some(a), Some(codes), Some(scales), Some(c), scratch];
        self.gpu.lend(a.py(), stream, (tensors, true), |stream, [a, codes, scales, c, scratch]| {
            self.matmul.run(stream, self.rows, a, MatrixView::new(codes, scales), c, scratch)
        })
    }
}
