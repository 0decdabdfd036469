//! Eigenvalues and eigenvectors of batches of real symmetric matrices, in f32 and f64.
//!
//! Each n x n matrix becomes A = Q diag(L) Q^T, where L ascends and Q is orthogonal. One triangle of A is read. With
//! c = 12 sqrt(min(n, 4096)), each column of A Q - Q L is within c eps of A's 2-norm, and each column of Q^T Q - I within
//! c eps. A matrix with NaN or Inf in that triangle gives NaN, and spoils no other.
//!
//! The method is that of LAPACK's `syevd`: Householder reflectors reduce A to a tridiagonal matrix, divide and conquer
//! solves that, and the reflectors carry its vectors back. Eigenvalues alone come from bisection.
//!
//! [`Eigh`] is an [`Operation`](kernwright_dense::Operation), so [`Prepared`] runs it on device buffers.
//!
//! ```
//! use kernwright_eigh::Eigh;
//!
//! let found = kernwright_dense::host::perform(&Eigh::new([1, 2, 2]), &[&[2f32, 1.0, 1.0, 2.0]])?;
//! assert_eq!(found.arrays[0], [1.0, 3.0]);
//! # Ok::<(), gpu_core::Error>(())
//! ```

mod operation;
mod steps;
mod tuning;

pub use operation::{Eigen, Eigh};
#[doc(hidden)]
pub use steps::KERNELS;
pub use tuning::{Options, Tuning};

/// An [`Eigh`], compiled for one device.
pub type Prepared<B> = kernwright_dense::Prepared<B, Eigh>;
