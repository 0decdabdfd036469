//! Symmetric eigenproblems on host data. Every matrix is row-major, and its lower triangle is read.

use gpu_core::Result;
use kernwright_dense::{Operation, Scalar, Shape};
use kernwright_eigh::{Eigen, Eigh};

use crate::Device;
use crate::lists::Padding;

/// The eigenvalues and eigenvectors of symmetric matrices of shape `[batch, n, n]`.
///
/// ```
/// let found = kernwright::eigh(&[2f32, 1.0, 1.0, 2.0], [1, 2, 2])?;
/// assert_eq!(found.values, [1.0, 3.0]);
/// # Ok::<(), kernwright::Error>(())
/// ```
pub fn eigh<T: Scalar>(a: &[T], shape: impl Into<Shape>) -> Result<Eigen<T::Real>> {
    let shape = shape.into();
    Device::for_operation(&Eigh::new(shape).with_element(T::TYPE)).eigh(a, shape)
}

/// Their eigenvalues alone.
pub fn eigvalsh<T: Scalar>(a: &[T], shape: impl Into<Shape>) -> Result<Vec<T::Real>> {
    let shape = shape.into();
    Device::for_operation(&Eigh::new(shape).values_only().with_element(T::TYPE)).eigvalsh(a, shape)
}

impl Device {
    /// [`eigh()`] on this device.
    pub fn eigh<T: Scalar>(&self, a: &[T], shape: impl Into<Shape>) -> Result<Eigen<T::Real>> {
        self.execute(&Eigh::new(shape.into()), &[a], &Default::default()).map(Eigen::from)
    }

    /// [`eigvalsh`] on this device.
    pub fn eigvalsh<T: Scalar>(&self, a: &[T], shape: impl Into<Shape>) -> Result<Vec<T::Real>> {
        Ok(Eigen::from(self.execute(&Eigh::new(shape.into()).values_only(), &[a], &Default::default())?)
            .values)
    }

    /// [`eigh()`] of matrices of different sizes, each with its order. Those of one order go together.
    pub fn eigh_list<T: Scalar>(&self, matrices: &[(&[T], usize)]) -> Result<Vec<Eigen<T::Real>>> {
        let list: Vec<_> = matrices.iter().map(|&(a, n)| (a, [n, n])).collect();
        // Padding would add eigenvalues among a matrix's own.
        self.in_groups(&list, Padding::None, |group, shape| {
            let batch: Vec<_> = group.members.iter().map(|&member| list[member].0).collect();
            let all = self.eigh(&batch.concat(), shape)?;
            Ok((0..shape.batch).map(|matrix| all.of_matrix(matrix, shape.rows)).collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_keeps_its_order() {
        let list: [(&[f32], _); 4] =
            [(&[2.0, 0.0, 1.0, 2.0], 2), (&[5.0], 1), (&[], 0), (&[4.0, 0.0, 0.0, -1.0], 2)];
        let found = Device::Host.eigh_list(&list).unwrap();
        let values: Vec<_> = found.iter().map(|one| &one.values[..]).collect();
        assert_eq!(values, [&[1.0, 3.0][..], &[5.0], &[], &[-1.0, 4.0]]);
        assert_eq!(found[3].vectors, [0.0, 1.0, 1.0, 0.0]);
        let refusal = Device::Host.eigh_list(&[(&[1f32, 2.0], 2)]).unwrap_err();
        assert_eq!(refusal.to_string(), "matrix 0 is not 2 x 2");
    }
}
