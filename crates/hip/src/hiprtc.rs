//! Drives hipRTC, ROCm's run-time compiler, which hip-sys does not declare.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use libloading::Library;

use crate::runtime::{Runtime, file_names, roots};

type Handle = *mut c_void;
type Size = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type Fetch = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Texts = *const *const c_char;

pub(crate) struct Hiprtc {
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    log: (Size, Fetch),
    code: (Size, Fetch),
}

impl Hiprtc {
    /// The one beside `runtime`, or else the one inside it.
    pub(crate) fn of(runtime: Runtime) -> Option<Self> {
        let open = |path: PathBuf| {
            // SAFETY: AMD's library is sound to load.
            let library = unsafe { Library::new(path).ok()? };
            Self::load(Box::leak(Box::new(library)))
        };
        let mut paths: Vec<_> = file_names("hiprtc", &[runtime.version().0])
            .into_iter()
            .map(|name| runtime.0.path.with_file_name(name))
            .collect();
        if cfg!(windows) {
            paths.extend(windows_paths(&runtime.0.path, runtime.version(), roots()));
        }
        paths.into_iter().find_map(open).or_else(|| Self::load(&runtime.0.library))
    }

    fn load(library: &'static Library) -> Option<Self> {
        // SAFETY: the signatures are those of hiprtc.h, and the library is never unloaded.
        unsafe {
            Some(Self {
                create: *library.get("hiprtcCreateProgram").ok()?,
                compile: *library.get("hiprtcCompileProgram").ok()?,
                destroy: *library.get("hiprtcDestroyProgram").ok()?,
                log: (
                    *library.get("hiprtcGetProgramLogSize").ok()?,
                    *library.get("hiprtcGetProgramLog").ok()?,
                ),
                code: (*library.get("hiprtcGetCodeSize").ok()?, *library.get("hiprtcGetCode").ok()?),
            })
        }
    }

    /// The code object for `source`, or the compiler's complaint.
    pub(crate) fn compile(&self, entry: &str, source: &str, options: &[String]) -> Result<Vec<u8>, String> {
        let text = |text: &str| CString::new(text).map_err(|_| "it holds a NUL byte");
        let (source, name) = (text(source)?, text(&format!("{entry}.hip"))?);
        let options = options.iter().map(|option| text(option)).collect::<Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let mut program = null_mut();
        // SAFETY: the strings outlive the calls, each output buffer has the size that hipRTC asked for, and
        // the program is used only between its creation and its destruction.
        unsafe {
            let status = (self.create)(&mut program, source.as_ptr(), name.as_ptr(), 0, null(), null());
            if status != 0 {
                return Err(format!("hipRTC could not start (status {status})"));
            }
            let fetch = |(size, fetch): (Size, Fetch)| {
                let mut length = 0;
                size(program, &mut length);
                let mut bytes = vec![0; length];
                (length > 0 && fetch(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let status = (self.compile)(program, options.len() as c_int, options.as_ptr());
            let outcome = (status == 0).then(|| fetch(self.code)).flatten().ok_or_else(|| {
                let log = fetch(self.log).unwrap_or_default();
                format!("{} (hipRTC status {status})", String::from_utf8_lossy(&log).trim_end_matches('\0'))
            });
            (self.destroy)(&mut program);
            outcome
        }
    }
}

/// Where Windows may have the hipRTC for the `runtime` library. Its name holds its version, as `hiprtc0715.dll`
/// does 7.15. The display driver installs the runtime, so an SDK in one of `roots` may be of another minor version.
fn windows_paths(
    runtime: &Path,
    (major, minor): (u32, u32),
    roots: impl Iterator<Item = PathBuf>,
) -> Vec<PathBuf> {
    let name = |minor| format!("hiprtc{major:02}{minor:02}.dll");
    let folders: Vec<_> =
        [runtime.with_file_name("")].into_iter().chain(roots.map(|root| root.join("bin"))).collect();
    let minors = [minor].into_iter().chain((0..100).rev());
    let present = minors.flat_map(|minor| folders.iter().map(move |folder| folder.join(name(minor))));
    // The bare name is for the system's own search.
    present.filter(|path| path.is_file()).chain([name(minor).into()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_has_it_under_its_version_beside_the_runtime_or_in_the_sdk() {
        let root = tempfile::tempdir().unwrap();
        let files = ["torch/hiprtc0715.dll", "sdk/bin/hiprtc0701.dll", "sdk/bin/hiprtc0604.dll"];
        let [beside, in_sdk, _of_rocm_6] = files.map(|file| {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, "").unwrap();
            path
        });
        let runtime = root.path().join("torch/amdhip64_7.dll");
        let mut paths = windows_paths(&runtime, (7, 15), [root.path().join("sdk")].into_iter());
        paths.dedup();
        assert_eq!(paths, [beside, in_sdk, "hiprtc0715.dll".into()]);
    }
}
