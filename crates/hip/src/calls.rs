//! The calls with checked results.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use gpu_core::{Error, Result};

use crate::sys::{CAPTURE_RELAXED, Calls, hipDeviceProp_t, hipStream_t, hipStreamCaptureMode};

impl Calls {
    /// Turns the `status` of a call into a result that names the `operation`.
    pub(crate) fn check(&self, operation: &'static str, status: u32) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: neither call has a precondition, and the text is static. The first clears the thread's
        // error, which a framework would otherwise find later and take for its own.
        let text = unsafe {
            (self.hipGetLastError)();
            (self.hipGetErrorString)(status).as_ref().map(|text| CStr::from_ptr(text).to_string_lossy())
        };
        let message = format!("{} (HIP error {status})", text.unwrap_or_default());
        Err(Error::from_status(operation, status, message))
    }

    /// What `call` writes through its argument.
    ///
    /// # Safety
    ///
    /// All zeros must be a valid `T`, and so must whatever `call` writes.
    pub(crate) unsafe fn output<T>(
        &self,
        operation: &'static str,
        call: impl FnOnce(*mut T) -> u32,
    ) -> Result<T> {
        let mut value = MaybeUninit::zeroed();
        self.check(operation, call(value.as_mut_ptr()))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { value.assume_init() })
    }

    /// The major and minor version of the runtime.
    pub(crate) fn version(&self) -> Result<(u32, u32)> {
        // SAFETY: it writes an integer.
        let version =
            unsafe { self.output("reading ROCm's version", |to| (self.hipRuntimeGetVersion)(to))? } as u32;
        Ok((version / 10_000_000, version / 100_000 % 100))
    }

    pub(crate) fn device_count(&self) -> Result<usize> {
        // SAFETY: it writes an integer.
        Ok(unsafe { self.output("counting HIP devices", |to| (self.hipGetDeviceCount)(to))? } as usize)
    }

    pub(crate) fn properties(&self, ordinal: c_int) -> Result<hipDeviceProp_t> {
        // SAFETY: the struct holds only numbers and raw pointers.
        unsafe { self.output("describing the device", |to| (self.hipGetDeviceProperties)(to, ordinal)) }
    }

    /// # Safety
    ///
    /// `stream` must be live.
    pub(crate) unsafe fn is_capturing(&self, stream: hipStream_t) -> Result<bool> {
        // SAFETY: the status is an integer, of which 0 means no capture.
        let status: u32 = unsafe {
            self.output("asking about capture", |to: *mut u32| (self.hipStreamIsCapturing)(stream, to))?
        };
        Ok(status != 0)
    }
}

/// One device of a runtime.
#[derive(Clone, Copy)]
pub(crate) struct Context {
    pub(crate) calls: &'static Calls,
    pub(crate) ordinal: c_int,
}

impl Context {
    /// Makes the device current on this thread until the guard is dropped.
    pub(crate) fn enter(self) -> Result<Entered> {
        let (calls, mut mode) = (self.calls, CAPTURE_RELAXED);
        // SAFETY: the pointers are to live values.
        unsafe {
            let earlier = calls.output("reading the current HIP device", |to| (calls.hipGetDevice)(to))?;
            calls
                .check("relaxing the capture mode", (calls.hipThreadExchangeStreamCaptureMode)(&mut mode))?;
            let entered = Entered { context: self, earlier, mode, thread: PhantomData };
            if earlier != self.ordinal {
                calls.check("selecting the HIP device", (calls.hipSetDevice)(self.ordinal))?;
            }
            Ok(entered)
        }
    }

    /// Makes a call that gives something back, from a destructor. There is nobody to tell if it fails.
    pub(crate) fn release(self, call: impl FnOnce(&Calls) -> u32) {
        let _ = self.enter().and_then(|_entered| self.calls.check("releasing", call(self.calls)));
    }
}

/// Keeps a device current, then puts the thread's earlier one back: the caller's framework takes its
/// current device from it.
///
/// Meanwhile the thread's capture mode is relaxed. Loading and allocating would otherwise break a capture
/// of the caller's, although they put nothing in it.
pub(crate) struct Entered {
    pub(crate) context: Context,
    earlier: c_int,
    mode: hipStreamCaptureMode,
    thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        let calls = self.context.calls;
        // SAFETY: the pointer is to a live value.
        unsafe {
            (calls.hipThreadExchangeStreamCaptureMode)(&mut self.mode);
            if self.earlier != self.context.ordinal {
                (calls.hipSetDevice)(self.earlier);
            }
        }
    }
}
