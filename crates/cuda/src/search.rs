//! Finds an NVRTC that serves a device.
//!
//! The first one found may not. PyTorch's cu128 builds bring 12.8, which knows no card that came after it, and
//! crashes when it assembles some kernels for an RTX 50. So the search goes on, and failing a better one has it
//! make PTX for the driver to assemble.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use gpu_core::{Capabilities, Error, MatrixUnit, Result};

use crate::nvrtc::Nvrtc;

/// A major and a minor number.
pub(crate) type Version = (u32, u32);

/// The oldest release that compiles every kernel.
const OLDEST: Version = (12, 8);
const NEWEST_MAJOR: u32 = 13;
/// The oldest release whose assembler, in NVRTC or in the driver, is sound for compute capability 12.
const OLDEST_FOR_SM_120: Version = (12, 9);

static PYTHON_PACKAGES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

impl Nvrtc {
    /// Loads the file or folder that `KERNWRIGHT_NVRTC` names. Without that variable, looks in the
    /// system's library path, the CUDA toolkit, Python environments and Kernwright's cache folder.
    pub fn find() -> Result<Self> {
        Self::find_at(chosen())
    }

    /// As [`find`](Self::find), where `chosen` is in place of the variable.
    pub fn find_at(chosen: Option<PathBuf>) -> Result<Self> {
        let mut search = Search { chosen, driver_major: NEWEST_MAJOR, refusal: None };
        let found = search.copies().next();
        found.ok_or_else(|| search.failure())
    }

    /// Adds a Python `site-packages` folder to those that later searches look in.
    pub fn also_search(folder: PathBuf) {
        PYTHON_PACKAGES.lock().unwrap_or_else(PoisonError::into_inner).push(folder);
    }
}

/// The compiler for a device of compute `capability` under a driver for CUDA `driver`. It is entered in `caps`,
/// which lose whatever it cannot compile for.
pub(crate) fn compiler_for(capability: Version, driver: Version, caps: &mut Capabilities) -> Result<Nvrtc> {
    let mut search = Search { chosen: chosen(), driver_major: driver.0.min(NEWEST_MAJOR), refusal: None };
    let number = 10 * capability.0 + capability.1;
    let is_sound = |assembler: Version| capability.0 != 12 || assembler >= OLDEST_FOR_SM_120;
    let mut lesser = None;
    let serving = search.copies().find_map(|nvrtc| {
        if nvrtc.architectures.contains(&number) && is_sound(nvrtc.version()) {
            return Some(nvrtc);
        }
        lesser.get_or_insert(nvrtc);
        None
    });
    let (is_served, nvrtc) = (serving.is_some(), serving.or(lesser).ok_or_else(|| search.failure())?);
    let (major, minor) = nvrtc.version();
    caps.identity.compiler = format!("NVRTC {major}.{minor}");
    if is_served {
        return Ok(nvrtc);
    }
    let shortfall = format!(
        "{} is NVRTC {major}.{minor}, which cannot make machine code for compute capability {}.{}. Install a \
         newer one: {}",
        nvrtc.path.display(),
        capability.0,
        capability.1,
        search.remedies()
    );
    // A driver assembles no PTX that is newer than itself.
    if !is_sound(driver) || nvrtc.version() > driver {
        return Err(Error::NoDevice { backend: "CUDA", reason: shortfall });
    }
    if nvrtc.architectures.contains(&number) {
        caps.identity.architecture = caps.identity.architecture.replace("sm_", "compute_");
        log::info!("the driver assembles the kernels, since {shortfall}");
    } else {
        // Plain PTX for the first of a generation runs on all that come later.
        let earlier = nvrtc.architectures.iter().filter(|&&known| known < number && known.is_multiple_of(10));
        caps.identity.architecture = format!("compute_{}", earlier.max().unwrap_or(&80));
        caps.matrix_units.retain(|&unit| unit == MatrixUnit::MmaSync);
        log::warn!("kernels for an earlier card serve, since {shortfall}");
    }
    Ok(nvrtc)
}

fn chosen() -> Option<PathBuf> {
    std::env::var_os("KERNWRIGHT_NVRTC").filter(|path| !path.is_empty()).map(PathBuf::from)
}

struct Search {
    /// The only file or folder to look at.
    chosen: Option<PathBuf>,
    /// The driver loads no machine code from a later major version.
    driver_major: u32,
    /// Why a copy was passed over.
    refusal: Option<String>,
}

impl Search {
    /// The copies of a fitting version, each loaded only when it is asked for.
    fn copies(&mut self) -> impl Iterator<Item = Nvrtc> {
        let majors = (OLDEST.0..=self.driver_major).rev();
        let inside = move |folder: PathBuf| majors.clone().map(move |major| folder.join(file_name(major)));
        let paths: Box<dyn Iterator<Item = PathBuf>> = match self.chosen.clone() {
            Some(folder) if folder.is_dir() => Box::new(inside(folder)),
            Some(file) => Box::new([file].into_iter()),
            // A bare name finds what the process has loaded, or else what is on the system's path.
            None => Box::new(
                [PathBuf::new()]
                    .into_iter()
                    .chain(std::iter::once_with(likely_folders).flatten())
                    .flat_map(inside),
            ),
        };
        paths.filter_map(|path| {
            let cause = match Nvrtc::load(&path).map(|nvrtc| (nvrtc.version(), nvrtc)) {
                Ok((version, nvrtc)) if version >= OLDEST && version.0 <= self.driver_major => {
                    return Some(nvrtc);
                }
                Ok(((major, minor), _)) => format!("is NVRTC {major}.{minor}, which does not fit"),
                Err(error) if path.is_file() => format!("does not load ({error})"),
                Err(_) => return None,
            };
            self.refusal = Some(format!("{} {cause}", path.display()));
            None
        })
    }

    fn failure(&self) -> Error {
        let cause = self.refusal.clone().unwrap_or_else(|| match &self.chosen {
            Some(path) => format!("NVRTC was not found at KERNWRIGHT_NVRTC={}", path.display()),
            None => "NVRTC, the CUDA run-time compiler, was not found".into(),
        });
        let ((major, minor), newest, remedies) = (OLDEST, self.driver_major, self.remedies());
        let reason = format!("{cause}. A version from {major}.{minor} to {newest}.x is needed: {remedies}");
        Error::NoDevice { backend: "CUDA", reason }
    }

    fn remedies(&self) -> String {
        let package = if self.driver_major >= 13 { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
        format!(
            "get the CUDA toolkit, run `pip install {package} --upgrade`, or set KERNWRIGHT_NVRTC to the \
             library's path"
        )
    }
}

fn file_name(major: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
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
