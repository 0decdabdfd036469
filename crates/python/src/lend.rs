//! Runs a prepared operation on a framework's own GPU tensors and stream.

use std::ffi::c_void;

use dlpark::ffi::DLDeviceType;
use kernwright::{Backend, Buffer, Result, View};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::dlpack::{Place, Span};
use crate::error::detached;

/// The most tensors that an operation takes.
const MOST_TENSORS: usize = 12;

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

type Run = dyn Fn(usize, &[Span]) -> Result<()> + Send + Sync;

/// A prepared operation.
#[pyclass(frozen)]
pub(crate) struct Plan {
    place: Place,
    takes: Takes,
    tensors: usize,
    work: Box<Run>,
    #[pyo3(get)]
    scratch_bytes: u64,
}

impl Plan {
    pub(crate) fn new<B: Borrower, const N: usize>(
        (backend, ordinal): (&B, usize),
        takes: Takes,
        scratch_bytes: u64,
        work: impl Fn(&mut B::Stream<'_>, [View<'_, B>; N]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        const { assert!(N <= MOST_TENSORS) };
        let backend = backend.clone();
        let work = move |stream: usize, spans: &[Span]| {
            // SAFETY: each span is a live tensor's on this device, and the stream is the framework's
            // current one there. Its allocator reuses memory only in that stream's order.
            let (buffers, mut stream): ([_; N], _) = unsafe {
                (
                    std::array::from_fn(|index| backend.raw_buffer(spans[index])),
                    backend.raw_stream(stream as *mut _),
                )
            };
            work(&mut stream, buffers.each_ref().map(Buffer::view))
        };
        Self { place: (B::DEVICE_TYPE, ordinal), takes, tensors: N, work: Box::new(work), scratch_bytes }
    }
}

#[pymethods]
impl Plan {
    /// Queues it on `stream`. `None` stands for an empty tensor. Returns false, having done nothing, if it
    /// needs a contiguous copy of a tensor.
    #[pyo3(signature = (stream, *tensors))]
    fn run(&self, stream: usize, tensors: &Bound<'_, PyTuple>) -> PyResult<bool> {
        if tensors.len() != self.tensors {
            return Err(PyTypeError::new_err(format!("this plan takes {} tensors", self.tensors)));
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
