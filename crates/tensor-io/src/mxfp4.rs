//! Weights that can only be MXFP4.

use std::borrow::Cow;

use kernwright_mxfp4::{Encoding, Matrix};

use crate::weights::{Loaded, format_of};
use crate::{Declaration, Error, Result, Slice, TensorFile, Weights};

/// Plain MXFP4. It borrows from the file where the bytes lie together there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mxfp4<'a> {
    /// Its name.
    pub name: String,
    /// The shape of its values, `[.., K]`.
    pub shape: Vec<usize>,
    /// Row-major `[.., K / 2]`. An even element is in the low half of its byte.
    pub codes: Cow<'a, [u8]>,
    /// Row-major `[.., K / 32]`.
    pub scales: Cow<'a, [u8]>,
}

impl Mxfp4<'_> {
    /// `NAME_blocks` and `NAME_scales`, as gpt-oss stores values of `shape`.
    pub fn declare(name: &str, shape: &[usize]) -> Result<[Declaration; 2]> {
        let parts = Weights::declare(name, shape, Encoding::Mxfp4)?;
        Ok([parts[0].clone(), parts[1].clone()])
    }
}

/// A stack of the matrices that its last two axes make.
impl<'a> TryFrom<Mxfp4<'a>> for Matrix<'a> {
    type Error = Error;

    fn try_from(loaded: Mxfp4<'a>) -> Result<Self> {
        Ok(Matrix::new(format_of(Encoding::Mxfp4, &loaded.shape)?, loaded.codes, loaded.scales)?)
    }
}

impl TensorFile {
    /// As [`weights`](Self::weights), where any other encoding is an error.
    pub fn mxfp4(&self, name: &str, slice: &Slice) -> Result<Mxfp4<'_>> {
        let Loaded { name, shape, codes, scales, .. } = self.load(name, slice, Some(Encoding::Mxfp4))?;
        Ok(Mxfp4 { name, shape, codes, scales })
    }
}
