//! QR of complex matrices.
//!
//! Only the reflectors of a panel are made in complex arithmetic. All else is done by the real steps, on the stacked and
//! embedded matrices of [`ComplexView`](kernwright_dense::algorithm::ComplexView).

mod leaves;
mod panel;
mod reflectors;

pub(crate) use leaves::ComplexLeafKernel;
pub(crate) use panel::ComplexPanelKernel;
pub(crate) use reflectors::ComplexReflectors;
