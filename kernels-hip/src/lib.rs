//! The sources of Kernwright's kernels for AMD GPUs, and the shim
//! inside which they and the portable CUDA-dialect kernels are compiled.
//!
//! They include no ROCm header, and are compiled at run time. The planners of the other crates declare their
//! constants and arguments; this crate promises nothing to anyone else.
//!
//! ```
//! let text = kernwright_kernels_hip::read("kernels-hip/src/qr/update.hip").unwrap();
//! assert!(text.contains("qr_update_mfma"));
//! ```

use gpu_core::ArtifactFormat;
use gpu_core::declare;
use include_dir::{Dir, include_dir};

const FOLDER: &str = "kernels-hip/src/";
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");

/// The kernel in `file`, such as `qr/update.hip`.
pub const fn source(file: &'static str) -> declare::Source {
    declare::Source::new(ArtifactFormat::HipSource, FOLDER, file, read).with_types("common.cuh")
}

/// The file at `path`, from the root of the workspace.
pub fn read(path: &str) -> Option<&'static str> {
    match path.strip_prefix(FOLDER) {
        Some(own) => FILES.get_file(own)?.contents_utf8(),
        None => kernwright_kernels_cuda::read(path),
    }
}

/// What goes before, and what goes after, a kernel's source to make it HIP.
pub const SHIM: [&str; 2] = [include_str!("shim.cuh"), "\n}\n"];
