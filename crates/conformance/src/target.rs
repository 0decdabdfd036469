//! What the cases ask of a device or of the host.

use std::collections::HashSet;

use gpu_core::ElementType;
use kernwright_mxfp4::experts::{GroupedProblem, LayerProblem};
use kernwright_mxfp4::{self as mxfp4, Layout, Matrix, Quantizer};
use kernwright_qr as qr;

use crate::dense_operation::DenseOperation;
use crate::stack::Stack;
use crate::suite::Checked;

/// One way to run an operation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Way {
    /// The candidate, unless it is the default.
    pub(crate) candidate: Option<String>,
    /// Whether buffers start at the least alignment that they are allowed.
    pub(crate) skewed: bool,
    /// The bound that a factorisation is asked to meet.
    pub(crate) accuracy: qr::Accuracy,
}

impl Way {
    pub(crate) fn name(&self) -> &str {
        self.candidate.as_deref().unwrap_or("default")
    }

    /// Whether it stands for a QR kernel that is not the first guess for a small case in software.
    pub(crate) fn has_rare_kernel(&self) -> bool {
        self.name().ends_with("-tailed") || ["thin", "thin-dense", "held-ahead4"].contains(&self.name())
    }

    /// The first word of its name.
    pub(crate) fn kernel(&self) -> String {
        self.name().split('-').next().unwrap_or_default().into()
    }
}

pub(crate) trait Target: Sync {
    fn qr_ways(&self, problem: &qr::Problem, accuracy: qr::Accuracy) -> Vec<Way>;

    /// Factors the storage `a`. Returns H's storage, with poison or A's values in its gaps, and tau.
    fn geqrf(&self, problem: &qr::Problem, way: &Way, a: &[f32]) -> Checked<(Vec<f32>, Vec<f32>)>;

    /// Inputs and outputs pass as their bytes.
    fn perform(&self, operation: DenseOperation, way: &Way, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>>;

    fn quantize(
        &self,
        values: &[u8],
        element: ElementType,
        shape: [usize; 2],
        quantizer: Quantizer,
    ) -> Checked<Matrix<'static>>;

    fn dequantize(&self, matrix: &Matrix<'_>, element: ElementType) -> Checked<Vec<u8>>;

    fn convert(&self, matrix: &Matrix<'_>, layout: Layout) -> Checked<Matrix<'static>>;

    fn grouped(&self, problem: &GroupedProblem, a: &[u8], counts: &[u8], stack: &Stack) -> Checked<Vec<u8>>;

    /// `routed` is x, the ids and the gates.
    fn layer(&self, problem: &LayerProblem, routed: [&[u8]; 3], stacks: &[Stack; 2]) -> Checked<Vec<u8>>;

    /// In a trial there may be none.
    fn matmul_ways(&self, problem: &mxfp4::Problem) -> Vec<Way>;

    /// The best of those for each kernel, and any other that `is_wanted`, given its rank.
    fn best_matmul_ways(
        &self,
        problem: &mxfp4::Problem,
        is_wanted: &dyn Fn(usize, &Way) -> bool,
    ) -> Vec<Way> {
        let mut kernels = HashSet::new();
        let ranked = self.matmul_ways(problem).into_iter().enumerate();
        ranked
            .filter(|(rank, way)| kernels.insert(way.kernel()) || is_wanted(*rank, way))
            .map(|(_, way)| way)
            .collect()
    }

    /// One way for each kernel: its best.
    fn matmul_kernels(&self, problem: &mxfp4::Problem) -> Vec<Way> {
        self.best_matmul_ways(problem, &|_, _| false)
    }

    /// Those too that are not worth trying here, but that a tuning cache could name.
    fn every_matmul_way(&self, problem: &mxfp4::Problem) -> Vec<Way> {
        self.matmul_ways(problem)
    }

    /// Prepares for the problem's whole range of rows, and multiplies `m`. Values pass as their bits, and
    /// `bias` is empty if the problem has none.
    fn matmul(
        &self,
        problem: &mxfp4::Problem,
        way: &Way,
        m: usize,
        a: &[u16],
        weights: &Matrix<'_>,
        bias: &[u16],
    ) -> Checked<Vec<u16>>;
}
