//! Reads tensor files and checkpoints (npy, npz, safetensors, GGUF, CSV and Matrix Market), and writes npy, npz and
//! safetensors.
//!
//! A file is recognised by its content. A binary one is mapped, not read whole. Whatever its own order, a tensor
//! comes out row-major and little-endian, and 4-bit weights as plain codes and scales. A file is written aside
//! and renamed, so a failure leaves neither a partial file nor a damaged earlier one.
//!
//! ```no_run
//! use kernwright_tensor_io::{Slice, TensorFile};
//!
//! let checkpoint = TensorFile::open("gpt-oss-20b")?;
//! let slice = Slice::default().with_experts(0..16);
//! let up = checkpoint.weights("model.layers.0.mlp.experts.gate_up_proj", &slice)?;
//! assert_eq!(up.shape, [16, 5760, 2880]);
//! # Ok::<(), kernwright_tensor_io::Error>(())
//! ```

mod data_type;
mod entry;
mod error;
mod file;
mod foreign;
mod ggml;
mod gguf;
mod listing;
mod memory;
mod mxfp4;
mod npy;
mod npz;
mod nvfp4;
mod partial;
mod quantized;
mod safetensors;
mod scales;
mod shard;
mod slice;
mod tensor;
mod text;
mod weights;
mod write;

pub use data_type::DataType;
pub use entry::{Declaration, Entry, Metadata};
pub use error::{Error, Result};
pub use file::TensorFile;
pub use mxfp4::Mxfp4;
#[doc(hidden)]
pub use partial::Partial;
pub use quantized::{QuantizedEntry, Values};
pub use shard::Shard;
pub use slice::Slice;
pub use tensor::Tensor;
pub use weights::Weights;
pub use write::{Destination, FileFormat, Writer};
