//! Borrows the memory of tensors through DLPack.

use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use dlpark::ffi::{DLDeviceType, DLManagedTensor, DLPackExchangeAPI, DLTensor};
use kernwright::cuda::{Cuda, Stream, interop};
use kernwright::{Buffer, Result, View};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::detached;

/// A CUDA device, by the number that frameworks give it.
#[derive(Clone)]
pub(crate) struct Gpu {
    pub(crate) backend: Cuda,
    ordinal: usize,
}

impl Gpu {
    /// Each device is opened once and never closed: graphs that a caller captured refer to its kernels.
    pub(crate) fn open(ordinal: usize) -> Result<Self> {
        static OPEN: Mutex<Vec<Gpu>> = Mutex::new(Vec::new());
        let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(gpu) = open.iter().find(|gpu| gpu.ordinal == ordinal) {
            return Ok(gpu.clone());
        }
        let gpu = Self { backend: Cuda::open(ordinal)?, ordinal };
        open.push(gpu.clone());
        Ok(gpu)
    }

    /// Lends `tensors` and the caller's `stream` to `work`, and returns whether it did. It does not if
    /// they must be `packed` and one has gaps or is not aligned for vector loads.
    pub(crate) fn lend<const N: usize>(
        &self,
        py: Python<'_>,
        stream: usize,
        (tensors, packed): ([Option<&Bound<'_, PyAny>>; N], bool),
        work: impl FnOnce(&mut Stream<'_>, [View<'_, Cuda>; N]) -> Result<()> + Send,
    ) -> PyResult<bool> {
        let mut spans = [Span { address: 0, bytes: 0, is_packed: true }; N];
        for (span, tensor) in spans.iter_mut().zip(tensors) {
            *span = tensor.map_or(Ok(*span), |tensor| self.span(tensor))?;
        }
        if packed && !spans.iter().all(|span| span.is_packed) {
            return Ok(false);
        }
        detached(py, || {
            // SAFETY: each span is a live tensor's on this device, and the stream is the framework's
            // current one there. Its allocator reuses memory only in that stream's order.
            let (buffers, mut stream) = unsafe {
                (
                    spans.map(|span| interop::raw_buffer(&self.backend, span.address, span.bytes)),
                    interop::raw_stream(&self.backend, stream as *mut _),
                )
            };
            work(&mut stream, buffers.each_ref().map(Buffer::view)).map(|()| true)
        })
    }

    fn span(&self, object: &Bound<'_, PyAny>) -> PyResult<Span> {
        let tensor = describe(object)?;
        if tensor.device.device_type != DLDeviceType::CUDA || tensor.device.device_id as usize != self.ordinal
        {
            return Err(PyValueError::new_err(format!("every tensor must be on cuda:{}", self.ordinal)));
        }
        let address = tensor.data as u64 + tensor.byte_offset;
        let (mut count, mut last, mut is_packed) = (1, 0, address.is_multiple_of(16));
        for axis in (0..tensor.ndim as usize).rev() {
            // SAFETY: the shape has `ndim` entries, and so have the strides unless they are null.
            let (extent, stride) = unsafe {
                (
                    *tensor.shape.add(axis),
                    if tensor.strides.is_null() { count } else { *tensor.strides.add(axis) },
                )
            };
            if stride < 0 {
                return Err(PyValueError::new_err("a tensor's strides must not be negative"));
            }
            is_packed &= extent == 1 || stride == count;
            count = count.saturating_mul(extent);
            last += stride as u64 * (extent as u64).saturating_sub(1);
        }
        let element = u64::from(tensor.dtype.bits) * u64::from(tensor.dtype.lanes) / 8;
        Ok(Span {
            address,
            bytes: if count == 0 { 0 } else { (last + 1) * element },
            is_packed: is_packed || count == 0,
        })
    }
}

/// A tensor's memory, from its first element to the end of its last.
#[derive(Clone, Copy)]
struct Span {
    address: u64,
    bytes: u64,
    is_packed: bool,
}

/// Describes a DLPack capsule, or a tensor whose type has DLPack's C exchange functions. The
/// description holds while the object is alive and unchanged.
fn describe(object: &Bound<'_, PyAny>) -> PyResult<DLTensor> {
    if let Ok(capsule) = object.cast::<PyCapsule>() {
        let managed = capsule.pointer_checked(Some(c"dltensor"))?.cast::<DLManagedTensor>();
        // SAFETY: by DLPack's protocol a capsule of that name holds this struct.
        return Ok(unsafe { managed.as_ref().dl_tensor });
    }
    let functions = object.get_type().getattr(intern!(object.py(), "__dlpack_c_exchange_api__"))?;
    let functions = functions.cast::<PyCapsule>()?.pointer_checked(Some(c"dlpack_exchange_api"))?;
    let mut tensor = MaybeUninit::uninit();
    // SAFETY: by DLPack's protocol the capsule holds this table for ever, laid out as we know it if its
    // major version is 1. The function takes an object of that type, and fills `tensor` unless it fails.
    unsafe {
        let functions = functions.cast::<DLPackExchangeAPI>().as_ptr();
        let view =
            ((*functions).header.version.major == 1).then(|| (*functions).dltensor_from_py_object_no_sync);
        match view.flatten().map(|view| view(object.as_ptr().cast(), tensor.as_mut_ptr())) {
            Some(0) => Ok(tensor.assume_init()),
            Some(_) => Err(PyErr::fetch(object.py())),
            None => Err(PyTypeError::new_err("this tensor's version of DLPack is not supported")),
        }
    }
}
