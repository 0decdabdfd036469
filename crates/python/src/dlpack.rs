//! Borrows the memory of tensors through DLPack.

use std::mem::MaybeUninit;

use dlpark::ffi::{DLDeviceType, DLManagedTensor, DLPackExchangeAPI, DLTensor};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

/// What vector loads need of an address.
const VECTOR_BYTES: u64 = 16;

/// A kind of device, and the number that frameworks give one of that kind.
pub(crate) type Place = (DLDeviceType, usize);

/// A tensor's memory, from its first element to the end of its last.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    /// Whether it has no gaps, and starts where vector loads can.
    pub(crate) is_packed: bool,
}

impl Span {
    pub(crate) const EMPTY: Self = Self { address: 0, bytes: 0, is_packed: true };

    /// That of `object`, which must be at `place`.
    pub(crate) fn of(object: &Bound<'_, PyAny>, place: Place) -> PyResult<Self> {
        let tensor = describe(object)?;
        if (tensor.device.device_type, tensor.device.device_id as usize) != place {
            // PyTorch calls ROCm's devices cuda too.
            return Err(PyValueError::new_err(format!("every tensor must be on cuda:{}", place.1)));
        }
        let address = tensor.data as u64 + tensor.byte_offset;
        let (mut count, mut last, mut is_packed) = (1, 0, address.is_multiple_of(VECTOR_BYTES));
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
