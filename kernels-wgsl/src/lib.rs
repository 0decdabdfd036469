//! The sources of Kernwright's WGSL kernels.
//!
//! Unless it says otherwise, a kernel needs nothing beyond WebGPU's default limits. WGSL may flush subnormals and
//! assume that there is no NaN, so kernels classify, scale and decode on integer bits. The planners of the other crates
//! declare their constants and arguments; this crate promises nothing to anyone else.
//!
//! ```
//! let text = kernwright_kernels_wgsl::read("kernels-wgsl/src/mxfp4/quantize.wgsl").unwrap();
//! assert!(text.contains("mxfp4_quantize"));
//! ```

use gpu_core::ArtifactFormat;
use gpu_core::declare;
use include_dir::{Dir, include_dir};

const FOLDER: &str = "kernels-wgsl/src/";
static FILES: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src");

/// The kernel in `file`, such as `qr/panel.wgsl`.
pub const fn source(file: &'static str) -> declare::Source {
    declare::Source::new(ArtifactFormat::Wgsl, FOLDER, file, read)
}

/// The file at `path`, from the root of the workspace.
pub fn read(path: &str) -> Option<&'static str> {
    FILES.get_file(path.strip_prefix(FOLDER)?)?.contents_utf8()
}
