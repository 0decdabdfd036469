//! The weights of the cases for experts.

use kernwright_mxfp4::Matrix;

/// A stack of weights with its bias.
pub(crate) struct Stack {
    /// The weights in the plain layout, for the reference.
    pub(crate) plain: Matrix<'static>,
    /// The same in the layout under test.
    pub(crate) weights: Matrix<'static>,
    pub(crate) bias: Option<Vec<u8>>,
}
