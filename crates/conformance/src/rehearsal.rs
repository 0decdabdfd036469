//! Compiles the suite's kernels on all cores before it starts. There are hundreds, and its cases run in turn.

use gpu_core::{ArtifactFormat, Backend, ElementType};
use kernwright_mxfp4::experts::{GroupedProblem, LayerProblem};
use kernwright_mxfp4::{self as mxfp4, Layout, Matrix, ScaleRule};
use kernwright_qr as qr;
use rayon::prelude::*;

use crate::device::OnDevice;
use crate::mxfp4::expert_cases::Stack;
use crate::suite::{Checked, Suite};
use crate::target::{Target, Way};
use crate::{Collector, Selection, algorithms};

/// Compiles what the selected cases need. [`run`](crate::run) does so too.
pub fn compile_ahead<B: Backend>(backend: &B, selection: &Selection) {
    if !backend.capabilities().accepts(ArtifactFormat::CudaSource) {
        return;
    }
    let collector = Collector::new(backend.capabilities().clone());
    algorithms(
        Suite::new(selection, &mut |_, _| ()).rehearsing(),
        &Rehearsal(OnDevice(&collector, selection.trust())),
    );
    // A kernel that does not compile fails its own cases later.
    collector.kernels().par_iter().for_each(|kernel| drop(backend.compile(kernel)));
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
    fn perform(&self, routine: &qr::Routine, _: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        let _ = self.0.perform(routine, &[]);
        Ok(routine.outputs().iter().map(|array| vec![0; array.bytes() as usize]).collect())
    }

    fn quantize(
        &self,
        _: &[u8],
        element: ElementType,
        shape: [usize; 2],
        rule: ScaleRule,
    ) -> Checked<Matrix<'static>> {
        self.0.quantize(&[], element, shape, rule)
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
    ) -> Checked<Vec<u16>> {
        self.0.matmul(problem, way, m, &[], weights)
    }
}
