//! Reads and writes the tensor files that the `kernwright` command takes: npy and safetensors.
//!
//! A file is recognised by its content and mapped, not read whole. Whatever its own order, a tensor
//! comes out row-major and little-endian. A file is written aside and renamed, so a failure leaves
//! neither a partial file nor a damaged earlier one.

mod error;
mod file;
mod npy;
mod tensor;
mod write;

pub use error::{Error, Result};
pub use file::{Entry, TensorFile};
pub use tensor::{DataType, Tensor};
pub use write::{Destination, FileFormat};
