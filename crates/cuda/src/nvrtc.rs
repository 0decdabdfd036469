//! Loads and drives NVRTC, NVIDIA's run-time compiler.
//!
//! cudarc's own loader searches only the system's paths and panics on a miss, while most users'
//! copy lies inside a Python environment. So the few functions needed are loaded here.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use gpu_core::{Error, Kernel, Result, debug, library_path};
use libloading::Library;

type Handle = *mut c_void;
type Size = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type Fetch = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Texts = *const *const c_char;

/// A loaded copy of NVRTC. It needs no GPU and no driver.
pub struct Nvrtc {
    /// Its file.
    pub path: PathBuf,
    version: (u32, u32),
    /// The compute capabilities that it knows, as `10 * major + minor`.
    pub(crate) architectures: Vec<u32>,
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    log: (Size, Fetch),
    cubin: (Size, Fetch),
    ptx: (Size, Fetch),
}

/// All that NVRTC makes of a kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// The PTX that it was assembled from.
    pub ptx: String,
    /// The compiler's messages, with the assembler's count of registers and spills.
    pub log: String,
}

impl Nvrtc {
    /// Loads the library at `path`, which may be a bare name.
    pub(crate) fn load(path: &Path) -> std::result::Result<Self, libloading::Error> {
        type Integers = unsafe extern "C" fn(*mut u32) -> c_int;
        // SAFETY: NVIDIA's libraries are sound to load, the signatures are those of nvrtc.h, and the list has
        // the length that NVRTC asked for. Neither library is ever unloaded, so the function pointers stay valid.
        unsafe {
            let library = Library::new(path)?;
            let get_version: unsafe extern "C" fn(*mut u32, *mut u32) -> c_int =
                *library.get("nvrtcVersion")?;
            let (mut version, mut count) = ((0, 0), 0);
            get_version(&mut version.0, &mut version.1);
            library.get::<Integers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; count as usize];
            library.get::<Integers>("nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            let nvrtc = Self {
                path: library_path(get_version as *const c_void).unwrap_or(path.into()),
                version,
                architectures,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
            };
            // NVRTC opens its builtins by bare name, which outside the system's path finds only a
            // copy that is already loaded.
            std::mem::forget((library, Library::new(nvrtc.path.with_file_name(builtins_name(version)))));
            Ok(nvrtc)
        }
    }

    /// Its major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// Compiles a kernel in CUDA source to what the driver loads: a cubin for an `architecture` such as
    /// `sm_90a`, and PTX with its closing NUL for one such as `compute_120a`.
    pub fn compile(&self, kernel: &Kernel, architecture: &str) -> Result<Vec<u8>> {
        let Listing { cubin, ptx, .. } = self.run(kernel, options(architecture))?;
        Ok(if is_virtual(architecture) { (ptx + "\0").into() } else { cubin })
    }

    /// As [`compile`](Self::compile), with the PTX and the assembler's report.
    pub fn list(&self, kernel: &Kernel, architecture: &str) -> Result<Listing> {
        self.run(kernel, options(architecture).into_iter().chain(["--ptxas-options=-v".into()]).collect())
    }

    fn run(&self, kernel: &Kernel, options: Vec<String>) -> Result<Listing> {
        let failure = |log: String| Error::Compile { kernel: kernel.to_string(), log };
        let text = |text: String| CString::new(text).map_err(|_| failure("it holds a NUL byte".into()));
        let (source, name) = (text(kernel.source()?)?, text(format!("{}.cu", kernel.entry()))?);
        let options = options.into_iter().map(text).collect::<Result<Vec<_>>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the strings outlive the calls, each output buffer has the size that NVRTC asked
        // for, and the program is used only between its creation and its destruction.
        unsafe {
            let status = (self.create)(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null());
            if status != 0 {
                return Err(failure(format!("NVRTC could not start (status {status})")));
            }
            let fetch = |(size, fetch): (Size, Fetch)| {
                let mut length = 0;
                size(program, &mut length);
                let mut bytes = vec![0; length];
                if length > 0 {
                    fetch(program, bytes.as_mut_ptr());
                }
                bytes
            };
            let fetch_text = |part| String::from_utf8_lossy(&fetch(part)).trim_end_matches('\0').to_owned();
            let outcome = match (self.compile)(program, options.len() as c_int, options.as_ptr()) {
                0 => Ok(Listing {
                    cubin: fetch(self.cubin),
                    ptx: fetch_text(self.ptx),
                    log: fetch_text(self.log),
                }),
                _ => Err(failure(fetch_text(self.log))),
            };
            (self.destroy)(&mut program);
            outcome
        }
    }
}

/// Whether `architecture` asks for PTX, which the driver assembles.
pub(crate) fn is_virtual(architecture: &str) -> bool {
    architecture.starts_with("compute_")
}

/// The compiler's options. They leave subnormals, division and square roots as IEEE 754 has them.
pub(crate) fn options(architecture: &str) -> Vec<String> {
    let mut options = vec![
        format!("--gpu-architecture={architecture}"),
        "--std=c++17".into(),
        "--device-as-default-execution-space".into(),
    ];
    options.extend(debug::wants_line_info().then(|| "--generate-line-info".into()));
    options
}

fn builtins_name((major, minor): (u32, u32)) -> String {
    if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    }
}
