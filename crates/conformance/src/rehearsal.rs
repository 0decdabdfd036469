//! Finds the kernels that the cases need without running them, so that all cores can compile those first.

use gpu_core::{Capabilities, ElementType, Kernel};
use kernwright_mxfp4::experts::{GroupedProblem, LayerProblem};
use kernwright_mxfp4::{self as mxfp4, Layout, Matrix, Quantizer};
use kernwright_qr as qr;

use crate::collector::Collector;
use crate::dense_operation::DenseOperation;
use crate::device::OnDevice;
use crate::operations;
use crate::stack::Stack;
use crate::suite::{Checked, Pass, Selection, workers};
use crate::target::{Target, Way};

/// The kernels of the selected quick cases and properties on a device with `caps`.
pub(crate) fn kernels(caps: &Capabilities, selection: &Selection) -> Vec<Kernel> {
    let collector = Collector::new(caps.clone());
    let target = Rehearsal(OnDevice(&collector, selection.trust()));
    selection.walk(Pass::Rehearse, workers(), &|suite| operations::cases(suite, &target), &mut |_, _| ());
    collector.kernels_as_asked()
}

/// Takes each case as far as preparing its operation, after which the collector refuses to go on.
struct Rehearsal<'a>(OnDevice<'a, Collector>);

impl Target for Rehearsal<'_> {
    fn qr_ways(&self, problem: &qr::Problem, accuracy: qr::Accuracy) -> Vec<Way> {
        self.0.qr_ways(problem, accuracy)
    }

    fn geqrf(&self, problem: &qr::Problem, way: &Way, _: &[f32]) -> Checked<(Vec<f32>, Vec<f32>)> {
        self.0.geqrf(problem, way, &[])
    }

    /// Zeros let a case go on to its next routine.
    fn perform(&self, operation: DenseOperation, way: &Way, _: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        let outputs = operation.outputs();
        let _ = self.0.perform(operation, way, &[]);
        Ok(outputs.iter().map(|array| vec![0; array.bytes() as usize]).collect())
    }

    fn quantize(
        &self,
        _: &[u8],
        element: ElementType,
        shape: [usize; 2],
        quantizer: Quantizer,
    ) -> Checked<Matrix<'static>> {
        self.0.quantize(&[], element, shape, quantizer)
    }

    fn dequantize(&self, matrix: &Matrix<'_>, element: ElementType) -> Checked<Vec<u8>> {
        self.0.dequantize(matrix, element)
    }

    /// Multiplications need this to succeed.
    fn convert(&self, matrix: &Matrix<'_>, layout: Layout) -> Checked<Matrix<'static>> {
        Ok(mxfp4::host::convert(matrix, layout)?)
    }

    fn grouped(&self, problem: &GroupedProblem, a: &[u8], counts: &[u8], stack: &Stack) -> Checked<Vec<u8>> {
        self.0.grouped(problem, a, counts, stack)
    }

    fn layer(&self, problem: &LayerProblem, routed: [&[u8]; 3], stacks: &[Stack; 2]) -> Checked<Vec<u8>> {
        self.0.layer(problem, routed, stacks)
    }

    fn matmul_ways(&self, problem: &mxfp4::Problem) -> Vec<Way> {
        self.0.matmul_ways(problem)
    }

    fn every_matmul_way(&self, problem: &mxfp4::Problem) -> Vec<Way> {
        self.0.every_matmul_way(problem)
    }

    fn matmul(
        &self,
        problem: &mxfp4::Problem,
        way: &Way,
        m: usize,
        _: &[u16],
        weights: &Matrix<'_>,
        bias: &[u16],
    ) -> Checked<Vec<u16>> {
        self.0.matmul(problem, way, m, &[], weights, bias)
    }
}
