//! The sources of Kernwright's CUDA kernels.
//!
//! They include no toolkit header, and are compiled at run time. The planners of the other
//! crates declare their constants and arguments; this crate promises nothing to
//! anyone else.
//!
//! ```
//! let text = kernwright_kernels_cuda::read("kernels-cuda/src/qr/strip.cu").unwrap();
//! assert!(text.contains("qr_strip"));
//! ```

use gpu_core::ArtifactFormat;
use gpu_core::declare;
use include_dir::{Dir, include_dir};

const FOLDER: &str = "kernels-cuda/src/";
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");

/// The kernel in `file`, such as `qr/strip.cu`.
pub const fn source(file: &'static str) -> declare::Source {
    declare::Source::new(ArtifactFormat::CudaSource, FOLDER, file, read).with_types("common.cuh")
}

/// The file at `path`, from the root of the workspace.
pub fn read(path: &str) -> Option<&'static str> {
    FILES.get_file(path.strip_prefix(FOLDER)?)?.contents_utf8()
}
