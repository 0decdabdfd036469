//! Makes a context current for the length of a call.

use cudarc::driver::{CudaContext, result, sys};
use gpu_core::Result;

use crate::driver::During;

/// Keeps a context current, then puts the thread's earlier one back: the caller's framework takes
/// its current device from it.
///
/// Meanwhile the thread's capture mode is relaxed. Loading and allocating would otherwise break a
/// capture of the caller's, although they put nothing in it.
pub(crate) struct Entered {
    earlier: Option<sys::CUcontext>,
    mode: sys::CUstreamCaptureMode,
}

impl Entered {
    /// Only notes the current context, to put it back.
    pub(crate) fn keep() -> Result<Self> {
        let earlier = result::ctx::get_current().during("reading the current CUDA device")?;
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the pointer is to a live value.
        unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) }.during("relaxing the capture mode")?;
        Ok(Self { earlier, mode })
    }

    pub(crate) fn new(context: &CudaContext) -> Result<Self> {
        let mut entered = Self::keep()?;
        if entered.earlier == Some(context.cu_ctx()) {
            entered.earlier = None;
        } else {
            // SAFETY: `context` keeps its handle alive.
            unsafe { result::ctx::set_current(context.cu_ctx()) }.during("selecting the CUDA device")?;
        }
        Ok(entered)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: the pointer is to a live value, and the context was current here a moment ago.
        unsafe {
            let _ = sys::cuThreadExchangeStreamCaptureMode(&mut self.mode);
            let _ = self.earlier.map(|earlier| result::ctx::set_current(earlier));
        }
    }
}
