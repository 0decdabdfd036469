//! Finds and loads the HIP runtime.

use std::ffi::{CStr, c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use gpu_core::{Error, Result, library_path};
use libloading::Library;

use crate::sys::{self, Calls};

/// The major versions whose interface this crate knows, newest first.
const MAJORS: [u32; 2] = [7, 6];

static FIRST_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static LOADED: Mutex<Vec<Runtime>> = Mutex::new(Vec::new());

/// A loaded copy of ROCm's HIP runtime. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Runtime(pub(crate) &'static Loaded);

pub(crate) struct Loaded {
    pub(crate) calls: Calls,
    pub(crate) library: Library,
    /// The name or path that it was asked for by.
    asked: PathBuf,
    /// Its file.
    pub(crate) path: PathBuf,
    pub(crate) version: (u32, u32),
    /// What the library calls itself, if it is a software model and no real runtime.
    pub(crate) model: Option<String>,
}

pub(crate) fn no_device(reason: String) -> Error {
    Error::NoDevice { backend: "HIP", reason }
}

/// The path that the variable `name` holds.
pub(crate) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// The folders in which ROCm may be installed.
pub(crate) fn roots() -> impl Iterator<Item = PathBuf> {
    let named = ["ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable);
    named.chain([PathBuf::from("/opt/rocm")]).filter(|root| root.is_absolute())
}

/// The file names that the library `stem` may have in these `majors`.
pub(crate) fn file_names(stem: &str, majors: &[u32]) -> Vec<String> {
    let versioned =
        |major| if cfg!(windows) { format!("{stem}_{major}.dll") } else { format!("lib{stem}.so.{major}") };
    majors.iter().map(versioned).chain(libloading::library_filename(stem).into_string()).collect()
}

impl Runtime {
    /// Loads the file or folder that `KERNWRIGHT_ROCM` names. Without that variable, takes the copy that
    /// the process already uses, or else looks in the system's library path, `ROCM_PATH`, `HIP_PATH`,
    /// `CONDA_PREFIX` and `/opt/rocm`.
    pub fn find() -> Result<Self> {
        if let Some(chosen) = variable("KERNWRIGHT_ROCM") {
            return Self::at(&chosen);
        }
        let names = file_names("amdhip64", &MAJORS);
        let inside = |folder: PathBuf| names.iter().map(move |name| folder.join(name));
        let first = FIRST_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let places = (inside(PathBuf::new()).filter(|name| is_loaded(name)))
            .chain(first.into_iter().flat_map(inside))
            .chain(inside(PathBuf::new()))
            .chain(roots().flat_map(|root| inside(root.join(if cfg!(windows) { "bin" } else { "lib" }))));
        Self::first_of(places, "ROCm's HIP runtime was not found")
    }

    /// Loads the runtime at `path`, which is its library, the folder of that, or ROCm's own folder.
    pub fn at(path: &Path) -> Result<Self> {
        let names = file_names("amdhip64", &MAJORS);
        let inside = |folder: PathBuf| names.iter().map(move |name| folder.join(name));
        let places = [path.into(), path.join("lib")].into_iter().flat_map(inside).chain([path.into()]);
        Self::first_of(places, &format!("no HIP runtime was found at {}", path.display()))
    }

    /// Makes later searches try `folder` before the system's copy. A framework that brings its own runtime
    /// shares streams and memory only with that one.
    pub fn prefer(folder: PathBuf) {
        FIRST_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).push(folder);
    }

    /// [Prefers](Self::prefer) the runtime that PyTorch has in this `site-packages` folder, if it has one. Programs
    /// and the command of one environment then all take the same, so that what `verify` proves serves them all.
    #[doc(hidden)]
    pub fn prefer_in_packages(folder: &Path) {
        let inside =
            ["_rocm_sdk_core/lib", "_rocm_sdk_core/bin", "torch/lib"].map(|inner| folder.join(inner));
        // A relative folder is the current one, which may be anybody's.
        inside.into_iter().filter(|folder| folder.is_absolute()).for_each(Self::prefer);
    }

    /// Its major and minor version.
    pub fn version(self) -> (u32, u32) {
        self.0.version
    }

    /// The number of GPUs that it sees, which is not 0.
    pub fn device_count(self) -> Result<usize> {
        let (major, minor) = self.version();
        match self.0.calls.device_count() {
            Ok(0) | Err(Error::Driver { code: Some(sys::NO_DEVICE), .. }) => Err(no_device(format!(
                "ROCm {major}.{minor} is installed, but sees no AMD GPU; it needs the amdgpu driver, and \
                 access to /dev/kfd"
            ))),
            Err(error) => Err(no_device(format!("ROCm {major}.{minor} did not start: {error}"))),
            count => count,
        }
    }

    fn first_of(mut places: impl Iterator<Item = PathBuf>, absence: &str) -> Result<Self> {
        let mut refusal = None;
        let attempt = |path: PathBuf| {
            Self::load(&path).unwrap_or_else(|reason| {
                refusal.get_or_insert(format!("{} {reason}", path.display()));
                None
            })
        };
        places.find_map(attempt).ok_or_else(|| {
            let cause = refusal.as_deref().unwrap_or(absence);
            no_device(format!("{cause}. Install ROCm 6 or 7, or set KERNWRIGHT_ROCM to its folder"))
        })
    }

    /// It is `None` if there is no such library.
    fn load(path: &Path) -> Result<Option<Self>, String> {
        let mut known = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&runtime) = known.iter().find(|runtime| runtime.0.asked == path) {
            return Ok(Some(runtime));
        }
        // SAFETY: AMD's library is sound to load, and is never unloaded once a call has been made. A model
        // names itself in static text.
        let (calls, model, library) = unsafe {
            let library = match Library::new(path) {
                Err(error) if path.is_file() => return Err(format!("does not load ({error})")),
                Err(_) => return Ok(None),
                Ok(library) => library,
            };
            let calls = Calls::load(&library).map_err(|error| format!("is no HIP runtime ({error})"))?;
            let model = library.get::<unsafe extern "C" fn() -> *const c_char>("kernwrightSoftwareModel");
            (calls, model.ok().map(|name| CStr::from_ptr(name()).to_string_lossy().into_owned()), library)
        };
        let version = match calls.version() {
            Ok(version) if MAJORS.contains(&version.0) => version,
            other => {
                std::mem::forget(library);
                return Err(other.map_or_else(
                    |error| format!("did not start: {error}"),
                    |(major, minor)| format!("is ROCm {major}.{minor}, which does not fit"),
                ));
            }
        };
        let (asked, path) =
            (path.into(), library_path(calls.hipMalloc as *const c_void).unwrap_or(path.into()));
        let runtime = Self(Box::leak(Box::new(Loaded { calls, library, asked, path, version, model })));
        known.push(runtime);
        Ok(Some(runtime))
    }
}

#[cfg(unix)]
fn is_loaded(name: &Path) -> bool {
    // SAFETY: with this flag nothing new is loaded.
    unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY).is_ok() }
}

#[cfg(windows)]
fn is_loaded(name: &Path) -> bool {
    libloading::os::windows::Library::open_already_loaded(name).is_ok()
}
