//! The raw calls, loaded by name.
//!
//! With the `hip-sys` feature, each signature is checked against that crate's when this one is compiled. Results are
//! integers here, since its `hipError_t` is an enum that lacks the later codes.

use std::ffi::{c_char, c_int, c_uint, c_void};

use libloading::Library;

pub(crate) use crate::types::*;

macro_rules! calls {
    ($($name:ident($($argument:ty),*);)+) => {
        #[allow(non_snake_case)]
        pub(crate) struct Calls {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> u32,)+
            pub(crate) hipGetErrorString: unsafe extern "C" fn(u32) -> *const c_char,
        }

        impl Calls {
            /// # Safety
            ///
            /// `library` must be a HIP runtime, and never be unloaded.
            pub(crate) unsafe fn load(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are checked below, and the caller keeps the library.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)+
                        hipGetErrorString: *library.get("hipGetErrorString")?,
                    })
                }
            }
        }

        // In here, the types' names mean hip-sys's. An unnamed constant is type-checked, and leaves no symbol to link.
        #[cfg(feature = "hip-sys")]
        mod checked {
            use std::ffi::{c_char, c_int, c_uint, c_void};

            use hip_sys::hiprt::*;

            $(const _: unsafe extern "C" fn($($argument),*) -> hipError_t = $name;)+
            const _: unsafe extern "C" fn(hipError_t) -> *const c_char = hipGetErrorString;
        }
    };
}

calls! {
    hipRuntimeGetVersion(*mut c_int);
    hipGetLastError();
    hipGetDeviceCount(*mut c_int);
    hipGetDeviceProperties(*mut hipDeviceProp_t, c_int);
    hipGetDevice(*mut c_int);
    hipSetDevice(c_int);
    hipDeviceSynchronize();
    hipThreadExchangeStreamCaptureMode(*mut hipStreamCaptureMode);

    hipMalloc(*mut *mut c_void, usize);
    hipFree(*mut c_void);
    hipMemcpyHtoDAsync(*mut c_void, *mut c_void, usize, hipStream_t);
    hipMemcpyDtoHAsync(*mut c_void, *mut c_void, usize, hipStream_t);
    hipMemcpyDtoDAsync(*mut c_void, *mut c_void, usize, hipStream_t);
    hipMemsetAsync(*mut c_void, c_int, usize, hipStream_t);

    hipStreamCreateWithFlags(*mut hipStream_t, c_uint);
    hipStreamDestroy(hipStream_t);
    hipStreamSynchronize(hipStream_t);
    hipStreamWaitEvent(hipStream_t, hipEvent_t, c_uint);
    hipStreamBeginCapture(hipStream_t, hipStreamCaptureMode);
    hipStreamEndCapture(hipStream_t, *mut hipGraph_t);
    hipStreamIsCapturing(hipStream_t, *mut hipStreamCaptureStatus);

    hipEventCreateWithFlags(*mut hipEvent_t, c_uint);
    hipEventDestroy(hipEvent_t);
    hipEventRecord(hipEvent_t, hipStream_t);
    hipEventQuery(hipEvent_t);
    hipEventSynchronize(hipEvent_t);
    hipEventElapsedTime(*mut f32, hipEvent_t, hipEvent_t);

    hipModuleLoadData(*mut hipModule_t, *const c_void);
    hipModuleUnload(hipModule_t);
    hipModuleGetFunction(*mut hipFunction_t, hipModule_t, *const c_char);
    hipModuleLaunchKernel(
        hipFunction_t, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, hipStream_t,
        *mut *mut c_void, *mut *mut c_void
    );

    hipGraphCreate(*mut hipGraph_t, c_uint);
    hipGraphDestroy(hipGraph_t);
    hipGraphAddKernelNode(
        *mut hipGraphNode_t, hipGraph_t, *const hipGraphNode_t, usize, *const hipKernelNodeParams
    );
    hipGraphInstantiate(*mut hipGraphExec_t, hipGraph_t, *mut hipGraphNode_t, *mut c_char, usize);
    hipGraphExecDestroy(hipGraphExec_t);
    hipGraphLaunch(hipGraphExec_t, hipStream_t);
}
