//! Runs cases on a device, with poisoned outputs and guard bytes round every buffer.

use gpu_core::{Backend, Capabilities, ElementType};
use kernwright_mxfp4::experts::{GroupedProblem, LayerProblem, Routed};
use kernwright_mxfp4::{self as mxfp4, Layout, Matrix, Quantizer};
use kernwright_qr as qr;
use kernwright_tuning::{Mode, Space, Trust, Tunable, Tuner};

use crate::dense_operation::DenseOperation;
use crate::guarded::Guard;
use crate::stack::Stack;
use crate::suite::Checked;
use crate::target::{Target, Way};

pub(crate) struct OnDevice<'a, B>(pub(crate) &'a B, pub(crate) Trust);

impl<B: Backend> OnDevice<'_, B> {
    fn tuner(&self) -> Checked<Tuner> {
        Ok(Tuner::shared()?.with_trust(self.1))
    }

    /// The candidates that are `listed` for the units that may be used. A trial takes just those that need its unit.
    fn ways<C: ToString>(
        &self,
        space: &Space,
        listed: impl FnOnce(&Capabilities) -> Vec<C>,
        fits: impl Fn(&C, &Capabilities) -> bool,
    ) -> Vec<Way> {
        let caps = Tuner::new(Mode::Off, None).with_trust(self.1).permitted(space, self.0.capabilities());
        let mut candidates = listed(&caps);
        if let Trust::Only(unit) = self.1 {
            let lesser = caps.without(&[unit]);
            candidates.retain(|candidate| !fits(candidate, &lesser));
        }
        candidates
            .iter()
            .map(|candidate| Way { candidate: Some(candidate.to_string()), ..Way::default() })
            .collect()
    }
}

impl<B: Backend> Target for OnDevice<'_, B> {
    fn qr_ways(&self, problem: &qr::Problem, accuracy: qr::Accuracy) -> Vec<Way> {
        let listed = |caps: &Capabilities| qr::candidates(problem, accuracy, caps);
        let mut ways =
            self.ways(qr::Tuning::space(), listed, |&way, caps| qr::plan(problem, caps, way).is_ok());
        // Many cases need one.
        ways.extend(ways.is_empty().then(Way::default));
        ways.into_iter().map(|way| Way { accuracy, ..way }).collect()
    }

    fn geqrf(&self, problem: &qr::Problem, way: &Way, a: &[f32]) -> Checked<(Vec<f32>, Vec<f32>)> {
        let mut options = qr::Options::default().with_accuracy(way.accuracy).with_tuner(self.tuner()?);
        options.candidate.clone_from(&way.candidate);
        let qr = qr::Geqrf::prepare(self.0, *problem, &options)?;
        let skew = |alignment: usize| alignment * usize::from(way.skewed);
        let input = self.0.input("a", a, skew(4))?;
        let tau = self.0.output("tau", qr.tau_bytes() as usize, skew(4))?;
        let scratch = self.0.output("scratch", qr.scratch_bytes() as usize, skew(16))?;
        let h = if problem.output.is_some() {
            let h = self.0.output("h", qr.h_bytes() as usize, skew(4))?;
            qr.run(&mut self.0.stream(), input.view()?, h.view()?, tau.view()?, scratch.view()?)?;
            input.expect_unchanged(a)?;
            h
        } else {
            qr.run_in_place(&mut self.0.stream(), input.view()?, tau.view()?, scratch.view()?)?;
            input
        };
        scratch.content::<u8>()?;
        Ok((h.content()?, tau.content()?))
    }

    fn perform(&self, operation: DenseOperation, way: &Way, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        operation.on_device(self.0, self.tuner()?, way.candidate.clone(), inputs)
    }

    fn quantize(
        &self,
        values: &[u8],
        element: ElementType,
        [rows, k]: [usize; 2],
        quantizer: Quantizer,
    ) -> Checked<Matrix<'static>> {
        let quantize = mxfp4::Quantize::prepare_to(self.0, rows, k, element, quantizer)?;
        let (input, output) = (self.0.input("values", values, 16)?, self.0.matrix_output(quantize.format())?);
        quantize.run(&mut self.0.stream(), rows, input.view()?, output.view()?)?;
        input.expect_unchanged(values)?;
        output.content()
    }

    fn dequantize(&self, matrix: &Matrix<'_>, element: ElementType) -> Checked<Vec<u8>> {
        let (rows, k) = (matrix.format().rows(), matrix.format().columns());
        let (input, output) =
            (self.0.matrix_input(matrix, true)?, self.0.output("values", rows * k * element.bytes(), 16)?);
        let dequantize =
            mxfp4::Dequantize::prepare_from(self.0, matrix.format().encoding(), rows, k, element)?;
        dequantize.run(&mut self.0.stream(), rows, input.view()?, output.view()?)?;
        output.content()
    }

    fn convert(&self, matrix: &Matrix<'_>, layout: Layout) -> Checked<Matrix<'static>> {
        let convert = mxfp4::Convert::prepare(self.0, matrix.format(), layout)?;
        let (input, output) = (self.0.matrix_input(matrix, true)?, self.0.matrix_output(convert.format())?);
        convert.run(&mut self.0.stream(), input.view()?, output.view()?)?;
        output.content()
    }

    fn grouped(&self, problem: &GroupedProblem, a: &[u8], counts: &[u8], stack: &Stack) -> Checked<Vec<u8>> {
        let options = mxfp4::Options::default().with_tuner(self.tuner()?);
        let grouped = mxfp4::experts::Grouped::prepare_with(self.0, *problem, &options)?;
        let output = problem.epilogue.output.bytes();
        let (a, counts, weights) = (
            self.0.input("a", a, 16)?,
            self.0.input("counts", counts, 4)?,
            self.0.stack(stack, problem.epilogue.bias)?,
        );
        // Half the cases let a kernel store whole vectors.
        let skew = if problem.rows.is_multiple_of(2) { 16 } else { output };
        let c =
            self.0.output("c", problem.rows * problem.epilogue.columns(problem.weights) * output, skew)?;
        let scratch = self.0.output("scratch", grouped.scratch_bytes() as usize, 16)?;
        let counts = Some(counts.view()?).filter(|_| problem.weights.experts() > 1);
        grouped.run(
            &mut self.0.stream(),
            problem.rows,
            (a.view()?, counts),
            weights.views()?,
            c.view()?,
            scratch.view()?,
        )?;
        scratch.content::<u8>()?;
        c.content()
    }

    fn layer(
        &self,
        problem: &LayerProblem,
        [x, ids, gates]: [&[u8]; 3],
        stacks: &[Stack; 2],
    ) -> Checked<Vec<u8>> {
        // It is prepared for more tokens than it is given.
        let (mut roomier, output) = (*problem, problem.output.bytes());
        roomier.tokens += 50;
        let options = mxfp4::Options::default().with_tuner(self.tuner()?);
        let layer = mxfp4::experts::Layer::prepare_with(self.0, roomier, &options)?;
        let (x, ids, gates) = (
            self.0.input("x", x, 16)?,
            self.0.input("ids", ids, 4)?,
            self.0.input("gates", gates, problem.gates.bytes())?,
        );
        let (up, down) =
            (self.0.stack(&stacks[0], problem.biases[0])?, self.0.stack(&stacks[1], problem.biases[1])?);
        let y = self.0.output("y", problem.tokens * problem.down.rows() * output, output)?;
        let scratch = self.0.output("scratch", layer.scratch_bytes() as usize, 16)?;
        let routed = Routed { x: x.view()?, ids: ids.view()?, gates: gates.view()? };
        layer.run(
            &mut self.0.stream(),
            problem.tokens,
            routed,
            [up.views()?, down.views()?],
            y.view()?,
            scratch.view()?,
        )?;
        scratch.content::<u8>()?;
        y.content()
    }

    fn matmul_ways(&self, problem: &mxfp4::Problem) -> Vec<Way> {
        let m = *problem.rows.end();
        let listed = |caps: &Capabilities| mxfp4::candidates(problem, m, caps);
        self.ways(mxfp4::Tuning::space(), listed, |&way, caps| mxfp4::plan(problem, m, caps, way).is_ok())
    }

    fn every_matmul_way(&self, problem: &mxfp4::Problem) -> Vec<Way> {
        let tuning = mxfp4::Tuning::new(*problem.rows.end(), problem.weights, problem.activations);
        let space = mxfp4::Tuning::space();
        let fits = |index: usize, caps: &Capabilities| Tunable::<B>::fits(&tuning, index, caps);
        let listed = |caps: &Capabilities| {
            space
                .candidates()
                .iter()
                .enumerate()
                .filter(|&(index, _)| fits(index, caps))
                .map(|(_, name)| name)
                .collect()
        };
        self.ways(space, listed, |name, caps| space.find(name).is_some_and(|index| fits(index, caps)))
    }

    fn matmul(
        &self,
        problem: &mxfp4::Problem,
        way: &Way,
        m: usize,
        a: &[u16],
        weights: &Matrix<'_>,
        bias: &[u16],
    ) -> Checked<Vec<u16>> {
        let mut options = mxfp4::Options::default().with_tuner(self.tuner()?);
        options.candidate.clone_from(&way.candidate);
        let matmul = mxfp4::Matmul::prepare(self.0, problem.clone(), &options)?;
        let skew = |alignment: usize| alignment * usize::from(way.skewed);
        let (input, operand) = (self.0.input("a", a, skew(16))?, self.0.matrix_input(weights, way.skewed)?);
        let c = self.0.output("c", 2 * m * weights.format().rows(), skew(2))?;
        let scratch = self.0.output("scratch", matmul.scratch_bytes() as usize, skew(16))?;
        let bias = self.0.input("bias", bias, skew(2))?;
        let operand = (operand.view()?, problem.bias.then_some(bias.view()?));
        matmul.run_with_bias(&mut self.0.stream(), m, input.view()?, operand, c.view()?, scratch.view()?)?;
        input.expect_unchanged(a)?;
        scratch.content::<u8>()?;
        c.content()
    }
}
