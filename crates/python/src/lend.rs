//! Runs a prepared operation on a framework's own GPU tensors and stream.

use std::ffi::c_void;

use dlpark::ffi::DLDeviceType;
use kernwright::tuning::{Mode, Tuner};
use kernwright::{Backend, Buffer, Result, View};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::{Place, Span};
use crate::error::detached;

/// The most tensors that an operation takes, with its scratch.
const MOST_TENSORS: usize = 13;

/// Where a plan is to run, as `_operation.Gpu` describes it.
#[derive(FromPyObject)]
pub(crate) struct Gpu {
    pub(crate) backend: String,
    /// The framework's number for the device.
    pub(crate) ordinal: usize,
    is_capturing: bool,
}

impl Gpu {
    /// Measuring waits for the device, which would break a capture.
    pub(crate) fn tuner(&self) -> Result<Tuner> {
        let tuner = Tuner::shared()?;
        Ok(if self.is_capturing && tuner.mode() == Mode::Tune {
            tuner.with_mode(Mode::Frozen)
        } else {
            tuner
        })
    }
}

/// Evaluates `$plan` without the GIL, with `$backend` as the backend of `$gpu`.
macro_rules! prepare {
    ($py:expr, $gpu:expr, |$backend:ident| $plan:expr) => {
        $crate::error::detached($py, || {
            match &$crate::host::open_once($gpu.backend.parse()?, $gpu.ordinal)? {
                kernwright::Device::Cuda($backend) => Ok($plan),
                #[cfg(feature = "hip")]
                kernwright::Device::Hip($backend) => Ok($plan),
                other => Err(kernwright::Error::InvalidArgument(format!(
                    "{other} cannot share a framework's memory"
                ))),
            }
        })
    };
}

pub(crate) use prepare;

/// A backend whose memory a framework can share.
pub(crate) trait Borrower: Backend {
    const DEVICE_TYPE: DLDeviceType;

    /// See the backend's `interop::raw_buffer`.
    unsafe fn raw_buffer(&self, span: Span) -> Buffer<Self>;

    /// See the backend's `interop::raw_stream`.
    unsafe fn raw_stream(&self, handle: *mut c_void) -> Self::Stream<'_>;
}

macro_rules! borrower {
    ($module:ident::$backend:ident, $device_type:ident) => {
        impl Borrower for kernwright::$module::$backend {
            const DEVICE_TYPE: DLDeviceType = DLDeviceType::$device_type;

            unsafe fn raw_buffer(&self, span: Span) -> Buffer<Self> {
                // SAFETY: the caller's promise.
                unsafe { kernwright::$module::interop::raw_buffer(self, span.address, span.bytes) }
            }

            unsafe fn raw_stream(&self, handle: *mut c_void) -> Self::Stream<'_> {
                // SAFETY: the caller's promise.
                unsafe { kernwright::$module::interop::raw_stream(self, handle) }
            }
        }
    };
}

borrower!(cuda::Cuda, CUDA);
#[cfg(feature = "hip")]
borrower!(hip::Hip, ROCM);

/// What an operation can take of a tensor.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Takes {
    /// The strides that it was prepared for.
    Strides,
    /// No gaps, and a start that is aligned for vector loads.
    Packed,
}

/// It takes a stream's handle, and the spans of the tensors and then of the scratch.
type Run = dyn Fn(usize, &[Span]) -> Result<()> + Send + Sync;

/// A prepared operation.
#[pyclass(frozen)]
pub(crate) struct Plan {
    place: Place,
    takes: Takes,
    /// Its inputs and outputs.
    tensors: usize,
    work: Box<Run>,
    #[pyo3(get)]
    scratch_bytes: u64,
}

impl Plan {
    /// A plan whose `work` takes `N` inputs and outputs, and scratch.
    pub(crate) fn new<B: Borrower, const N: usize>(
        (backend, gpu): (&B, &Gpu),
        takes: Takes,
        scratch_bytes: u64,
        work: impl Fn(&mut B::Stream<'_>, [View<'_, B>; N], View<'_, B>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::of_any_length((backend, gpu), takes, N, scratch_bytes, move |stream, tensors, scratch| {
            work(stream, std::array::from_fn(|index| tensors[index]), scratch)
        })
    }

    /// The same, where only the operation knows how many `tensors` it has.
    pub(crate) fn of_any_length<B: Borrower>(
        (backend, gpu): (&B, &Gpu),
        takes: Takes,
        tensors: usize,
        scratch_bytes: u64,
        work: impl Fn(&mut B::Stream<'_>, &[View<'_, B>], View<'_, B>) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        assert!(tensors < MOST_TENSORS);
        let backend = backend.clone();
        let work = move |stream: usize, spans: &[Span]| {
            let mut buffers = [const { None }; MOST_TENSORS];
            // SAFETY: each span is a live tensor's on this device, and the stream is the framework's
            // current one there. Its allocator reuses memory only in that stream's order.
            let (scratch, mut stream) = unsafe {
                for (buffer, &span) in buffers.iter_mut().zip(&spans[..tensors]) {
                    *buffer = Some(backend.raw_buffer(span));
                }
                (backend.raw_buffer(spans[tensors]), backend.raw_stream(stream as *mut _))
            };
            // On the stack, since a call is a few microseconds. Those past `tensors` are not passed on.
            let views = buffers.each_ref().map(|buffer| buffer.as_ref().unwrap_or(&scratch).view());
            work(&mut stream, &views[..tensors], scratch.view())
        };
        Self { place: (B::DEVICE_TYPE, gpu.ordinal), takes, tensors, work: Box::new(work), scratch_bytes }
    }
}

#[pymethods]
impl Plan {
    /// Queues it on `stream`. `None` stands for an absent input, and scratch comes last if it needs any.
    /// Returns false, having done nothing, if it needs a contiguous copy of a tensor.
    #[pyo3(signature = (stream, *tensors))]
    fn run(&self, stream: usize, tensors: &Bound<'_, PyTuple>) -> PyResult<bool> {
        let needed = self.tensors + usize::from(self.scratch_bytes > 0);
        if tensors.len() != needed {
            return Err(PyTypeError::new_err(format!("this plan takes {needed} tensors")));
        }
        let mut spans = [Span::EMPTY; MOST_TENSORS];
        for (span, tensor) in
            spans.iter_mut().zip(tensors.iter_borrowed()).filter(|(_, tensor)| !tensor.is_none())
        {
            *span = Span::of(&tensor, self.place)?;
        }
        if self.takes == Takes::Packed && !spans.iter().all(|span| span.is_packed) {
            return Ok(false);
        }
        detached(tensors.py(), || (self.work)(stream, &spans).map(|()| true))
    }
}
