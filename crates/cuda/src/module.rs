//! Kernels that are loaded onto a device.

use std::ffi::CString;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction_attribute};
use cudarc::driver::{CudaContext, result};
use gpu_core::{Error, Kernel, Result};

use crate::context::Entered;
use crate::driver::During;

/// A kernel loaded onto a device.
#[derive(Clone)]
pub struct Function(pub(crate) Arc<Module>);

/// Loaded machine code with one entry point.
pub(crate) struct Module {
    module: sys::CUmodule,
    pub(crate) function: sys::CUfunction,
    context: Arc<CudaContext>,
}

// SAFETY: the driver allows modules and functions to be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as for `Send`; nothing changes after loading.
unsafe impl Sync for Module {}

impl Module {
    /// Its launches may have up to `shared_bytes` of shared memory.
    pub(crate) fn load(
        context: &Arc<CudaContext>,
        kernel: &Kernel,
        image: &[u8],
        shared_bytes: u32,
    ) -> Result<Self> {
        let _entered = Entered::new(context)?;
        let entry = CString::new(kernel.entry())
            .map_err(|_| Error::InvalidArgument(format!("{kernel} is no valid kernel name")))?;
        // SAFETY: `image` is a whole cubin or NUL-terminated PTX, and the handles come from the
        // calls just before their use.
        unsafe {
            let module = result::module::load_data(image.as_ptr().cast()).during("loading a kernel")?;
            let mut loaded = Self { module, function: std::ptr::null_mut(), context: context.clone() };
            loaded.function =
                result::module::get_function(module, entry).during("finding a kernel's entry")?;
            let fixed = CUfunction_attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES;
            let fixed = result::function::get_function_attribute(loaded.function, fixed)
                .during("reading a kernel's shared memory")?;
            result::function::set_function_attribute(
                loaded.function,
                CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                shared_bytes as i32 - fixed,
            )
            .during("raising a kernel's shared-memory limit")?;
            if kernel.is_neighbourly() {
                const MAX_SHARED: i32 = 100; // percent
                let carveout = CUfunction_attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
                result::function::set_function_attribute(loaded.function, carveout, MAX_SHARED)
                    .during("dividing a kernel's L1 cache")?;
            }
            Ok(loaded)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        if let Ok(_entered) = Entered::new(&self.context) {
            // Launches of this module may still be queued.
            let _ = result::ctx::synchronize();
            // SAFETY: the module is loaded, idle, and not used again.
            let _ = unsafe { result::module::unload(self.module) };
        }
    }
}
