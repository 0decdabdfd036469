//! Finds and drives NVRTC, NVIDIA's run-time compiler.
//!
//! cudarc's own loader searches only the system's paths and panics on a miss, while most users'
//! copy lies inside a Python environment. So the few functions needed are loaded here.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use gpu_core::{Error, Kernel, Result, debug};
use libloading::Library;

/// The oldest release that knows every supported architecture.
const OLDEST: (u32, u32) = (12, 8);
const NEWEST_MAJOR: u32 = 13;

static PYTHON_PACKAGES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

type Handle = *mut c_void;
type Size = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type Fetch = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Texts = *const *const c_char;

/// A loaded copy of NVRTC. It needs no GPU and no driver.
pub struct Nvrtc {
    version: (u32, u32),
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
    /// Loads the file or folder that `KERNWRIGHT_NVRTC` names. Without that variable, looks in the
    /// system's library path, the CUDA toolkit, Python environments and Kernwright's cache folder.
    pub fn find() -> Result<Self> {
        Self::find_for(NEWEST_MAJOR)
    }

    /// Adds a Python `site-packages` folder to those that later searches look in.
    pub fn also_search(folder: PathBuf) {
        PYTHON_PACKAGES.lock().unwrap_or_else(PoisonError::into_inner).push(folder);
    }

    /// As [`find`](Self::find), for a driver that loads machine code up to CUDA `major`.
    pub(crate) fn find_for(major: u32) -> Result<Self> {
        let names: Vec<_> = (OLDEST.0..=major.min(NEWEST_MAJOR)).rev().map(file_name).collect();
        let inside = |folder: PathBuf| names.iter().map(move |name| folder.join(name));
        let chosen = std::env::var_os("KERNWRIGHT_NVRTC").filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut refusal = None;
        let mut attempt = |path: PathBuf| match Self::load(&path) {
            Ok(nvrtc) if nvrtc.version >= OLDEST && nvrtc.version.0 <= major => Some(nvrtc),
            Ok(Self { version: (major, minor), .. }) => {
                refusal = Some(format!("{} is NVRTC {major}.{minor}, which does not fit", path.display()));
                None
            }
            Err(error) if path.is_file() => {
                refusal = Some(format!("{} does not load ({error})", path.display()));
                None
            }
            Err(_) => None,
        };
        let found = match &chosen {
            Some(folder) if folder.is_dir() => inside(folder.clone()).find_map(&mut attempt),
            Some(file) => attempt(file.clone()),
            None => inside(PathBuf::new())
                .find_map(&mut attempt)
                .or_else(|| likely_folders().into_iter().flat_map(inside).find_map(&mut attempt)),
        };
        found.ok_or_else(|| {
            let cause = refusal.unwrap_or_else(|| match chosen {
                Some(path) => format!("NVRTC was not found at KERNWRIGHT_NVRTC={}", path.display()),
                None => "NVRTC, the CUDA run-time compiler, was not found".into(),
            });
            let package = if major >= 13 { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
            let reason = format!(
                "{cause}. A version from {}.{} to {}.x is needed: install the CUDA toolkit, run \
                 `pip install {package}`, or set KERNWRIGHT_NVRTC to the library's path",
                OLDEST.0,
                OLDEST.1,
                major.min(NEWEST_MAJOR)
            );
            Error::NoDevice { backend: "CUDA", reason }
        })
    }

    fn load(path: &Path) -> std::result::Result<Self, libloading::Error> {
        // SAFETY: NVIDIA's libraries are sound to load, and the signatures are those of nvrtc.h.
        // Neither library is ever unloaded, so the function pointers stay valid.
        unsafe {
            let library = Library::new(path)?;
            let get_version: unsafe extern "C" fn(*mut u32, *mut u32) -> c_int =
                *library.get("nvrtcVersion")?;
            let mut version = (0, 0);
            get_version(&mut version.0, &mut version.1);
            let nvrtc = Self {
                version,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                ptx: (*library.get("nvrtcGetPTXSize")?, *library.get("nvrtcGetPTX")?),
            };
            // NVRTC opens its builtins by bare name, which outside the system's path finds only a
            // copy that is already loaded.
            std::mem::forget((library, Library::new(path.with_file_name(builtins_name(version)))));
            Ok(nvrtc)
        }
    }

    /// Its major and minor version.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// Compiles a kernel in CUDA source to a cubin for `architecture`, such as `sm_90a`.
    pub fn compile(&self, kernel: &Kernel, architecture: &str) -> Result<Vec<u8>> {
        Ok(self.run(kernel, options(architecture))?.cubin)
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
                fetch(program, bytes.as_mut_ptr());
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

fn file_name(major: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

fn builtins_name((major, minor): (u32, u32)) -> String {
    if cfg!(windows) {
        format!("nvrtc-builtins64_{major}{minor}.dll")
    } else {
        format!("libnvrtc-builtins.so.{major}.{minor}")
    }
}

fn likely_folders() -> Vec<PathBuf> {
    let variables = |names: &[&str]| -> Vec<PathBuf> {
        names
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
            .collect()
    };
    let under = |roots: &[PathBuf], patterns: &[&str]| -> Vec<PathBuf> {
        let roots = roots.iter().filter_map(|root| root.to_str()).map(glob::Pattern::escape);
        roots
            .flat_map(|root| {
                patterns.iter().filter_map(move |tail| glob::glob(&format!("{root}/{tail}")).ok())
            })
            .flat_map(|paths| paths.flatten())
            .collect()
    };
    let mut toolkits = variables(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]);
    toolkits.extend(["/usr/local/cuda".into(), "/opt/cuda".into()]);

    let mut pythons = variables(&["VIRTUAL_ENV", "CONDA_PREFIX"]);
    let programs = std::env::var_os("PATH").unwrap_or_default();
    let programs = std::env::split_paths(&programs).filter(|folder| folder.is_absolute());
    pythons.extend(programs.filter_map(|folder| Some(folder.parent()?.to_owned())));
    pythons.extend(dirs::home_dir().map(|home| home.join(".local")));
    let mut packages = PYTHON_PACKAGES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    packages.extend(under(&pythons, &["lib/python3*/*-packages", "Lib/site-packages"]));
    packages.extend(gpu_core::cache_dir().map(|cache| cache.join("nvrtc")));

    let mut folders = under(&toolkits, &["lib64", "lib", "bin", "bin/x64"]);
    folders.extend(under(&packages, &["nvidia/cu*/lib", "nvidia/cu*/bin", "nvidia/cu*/bin/*", "torch/lib"]));
    folders
}
