//! Which file a loaded library came from.

use std::ffi::c_void;
use std::path::PathBuf;

/// The file of the loaded library that holds `address`. A library that was asked for by its bare name may be
/// any copy, such as one that a framework has loaded. It is `None` where the system does not say.
#[cfg(unix)]
#[expect(clippy::not_unsafe_ptr_arg_deref, reason = "the address is only compared")]
pub fn library_path(address: *const c_void) -> Option<PathBuf> {
    use std::ffi::{CStr, OsStr};
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: the struct holds only pointers, and the name that it is given is text of the loader's.
    unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut found) != 0 && !found.dli_fname.is_null()).then_some(())?;
        std::path::absolute(OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes())).ok()
    }
}

/// It is always `None` on this system.
#[cfg(not(unix))]
pub fn library_path(_: *const c_void) -> Option<PathBuf> {
    None
}
