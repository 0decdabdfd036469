//! References, checks and cases for MXFP4 and NVFP4.

mod codec_cases;
mod expert_cases;
mod expert_checks;
mod fp8_cases;
mod matmul_cases;
mod measure;
mod nvfp4_cases;
mod nvfp4_reference;
mod operands;
pub mod reference;

pub use measure::{Errors, measure, measure_by};

pub(crate) fn cases(suite: &mut crate::suite::Suite<'_>, target: &dyn crate::target::Target) {
    codec_cases::cases(suite, target);
    matmul_cases::cases(suite, target);
    nvfp4_cases::cases(suite, target);
    expert_cases::cases(suite, target);
}
