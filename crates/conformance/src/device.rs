//! Runs cases on a device, with poisoned outputs and guard bytes round every buffer.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use gpu_core::{Backend, Buffer, Capabilities, ElementType, View};
use kernwright_mxfp4::{self as mxfp4, Format, Layout, Matrix, MatrixView, ScaleRule};
use kernwright_qr as qr;
use kernwright_tuning::{Mode, Space, Trust, Tunable, Tuner};

use crate::suite::{Checked, ensure};
use crate::target::{POISON, Target, Way};

const GUARD_BYTES: usize = 256;

pub(crate) struct OnDevice<'a, B>(pub(crate) &'a B, pub(crate) Trust);

/// Data between two runs of poison. A read of them spoils the result, and a write is noticed.
struct Guarded<B: Backend> {
    name: &'static str,
    buffer: Buffer<B>,
    start: usize,
    bytes: usize,
}

impl<B: Backend> OnDevice<'_, B> {
    /// Uploads `data`, `skew` bytes past an aligned address.
    fn input<T: Pod>(&self, name: &'static str, data: &[T], skew: usize) -> Checked<Guarded<B>> {
        let (start, bytes) = (GUARD_BYTES + skew, size_of_val(data));
        let mut image = vec![POISON; start + bytes + GUARD_BYTES];
        image[start..][..bytes].copy_from_slice(cast_slice(data));
        Ok(Guarded { name, buffer: Buffer::from_slice(self.0, &image)?, start, bytes })
    }

    fn output(&self, name: &'static str, bytes: usize, skew: usize) -> Checked<Guarded<B>> {
        self.input(name, &vec![POISON; bytes], skew)
    }

    fn matrix_input(&self, matrix: &Matrix<'_>, skewed: bool) -> Checked<GuardedMatrix<B>> {
        let scales_skew = if matrix.format().layout() == Layout::Prepacked { 16 } else { 1 };
        let codes = self.input("codes", matrix.codes(), 16 * usize::from(skewed))?;
        let scales = self.input("scales", matrix.scales(), scales_skew * usize::from(skewed))?;
        Ok(GuardedMatrix { format: matrix.format(), codes, scales })
    }

    fn matrix_output(&self, format: Format) -> Checked<GuardedMatrix<B>> {
        let (codes, scales) = (
            self.output("codes", format.codes_bytes(), 16)?,
            self.output("scales", format.scales_bytes(), 1)?,
        );
        Ok(GuardedMatrix { format, codes, scales })
    }
}

impl<B: Backend> Guarded<B> {
    fn view(&self) -> Checked<View<'_, B>> {
        Ok(self.buffer.view().slice(self.start as u64..(self.start + self.bytes) as u64)?)
    }

    /// Checks the guards, and returns what lies between them.
    fn content<T: Pod>(&self) -> Checked<Vec<T>> {
        let image = self.buffer.to_vec::<u8>()?;
        let (before, rest) = image.split_at(self.start);
        let (data, after) = rest.split_at(self.bytes);
        ensure!(before.iter().all(|&byte| byte == POISON), "bytes before `{}` were written", self.name);
        ensure!(after.iter().all(|&byte| byte == POISON), "bytes after `{}` were written", self.name);
        Ok(pod_collect_to_vec(data))
    }

    fn expect_unchanged<T: Pod>(&self, original: &[T]) -> Checked {
        ensure!(
            self.content::<u8>()? == cast_slice::<T, u8>(original),
            "the input `{}` was changed",
            self.name
        );
        Ok(())
    }
}

struct GuardedMatrix<B: Backend> {
    format: Format,
    codes: Guarded<B>,
    scales: Guarded<B>,
}

impl<B: Backend> GuardedMatrix<B> {
    fn view(&self) -> Checked<MatrixView<'_, B>> {
        Ok(MatrixView::new(self.codes.view()?, self.scales.view()?))
    }

    fn content(&self) -> Checked<Matrix<'static>> {
        Ok(Matrix::new(self.format, self.codes.content::<u8>()?, self.scales.content::<u8>()?)?)
    }
}

impl<B: Backend> OnDevice<'_, B> {
    fn tuner(&self) -> Checked<Tuner> {
        Ok(Tuner::shared()?.with_trust(self.1))
    }

    /// The candidates that are `listed` for the units that may be used. A trial takes just those that need
    /// its unit, or else the first.
    fn ways<C: ToString>(
        &self,
        space: &Space,
        listed: impl FnOnce(&Capabilities) -> Vec<C>,
        fits: impl Fn(&C, &Capabilities) -> bool,
    ) -> Vec<Way> {
        let caps = Tuner::new(Mode::Off, None).with_trust(self.1).permitted(space, self.0.capabilities());
        let mut candidates = listed(&caps);
        if let Trust::Only(unit) = self.1 {
            let (lesser, mut first) = (caps.without(&[unit]), true);
            let any_needs_it = candidates.iter().any(|candidate| !fits(candidate, &lesser));
            candidates.retain(|candidate| {
                if any_needs_it { !fits(candidate, &lesser) } else { std::mem::take(&mut first) }
            });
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
        let ways = self.ways(qr::Tuning::space(), listed, |&way, caps| qr::plan(problem, caps, way).is_ok());
        ways.into_iter().map(|way| Way { accuracy, ..way }).collect()
    }

    fn geqrf(&self, problem: &qr::Problem, way: &Way, a: &[f32]) -> Checked<(Vec<f32>, Vec<f32>)> {
        let mut options = qr::Options::default().with_accuracy(way.accuracy).with_tuner(self.tuner()?);
        options.candidate.clone_from(&way.candidate);
        let qr = qr::Geqrf::prepare(self.0, *problem, &options)?;
        let skew = |alignment: usize| alignment * usize::from(way.skewed);
        let input = self.input("a", a, skew(4))?;
        let tau = self.output("tau", qr.tau_bytes() as usize, skew(4))?;
        let scratch = self.output("scratch", qr.scratch_bytes() as usize, skew(16))?;
        let h = if problem.output.is_some() {
            let h = self.output("h", qr.h_bytes() as usize, skew(4))?;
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

    fn perform(&self, routine: &qr::Routine, inputs: &[&[u8]]) -> Checked<Vec<Vec<u8>>> {
        let prepared =
            qr::Prepared::new(self.0, routine.clone(), &qr::Options::default().with_tuner(self.tuner()?))?;
        let scratch = self.output("scratch", prepared.scratch_bytes() as usize, 16)?;
        let taken = routine
            .inputs()
            .into_iter()
            .zip(inputs)
            .map(|(array, bytes)| self.input(array.name, bytes, array.element.bytes()));
        let given =
            routine.outputs().into_iter().map(|array| self.output(array.name, array.bytes() as usize, 0));
        let (taken, given) = (taken.collect::<Checked<Vec<_>>>()?, given.collect::<Checked<Vec<_>>>()?);
        let [from, to] =
            [&taken, &given].map(|all| all.iter().map(Guarded::view).collect::<Checked<Vec<_>>>());
        prepared.run(&mut self.0.stream(), &from?, &to?, scratch.view()?)?;
        taken.iter().zip(inputs).try_for_each(|(buffer, input)| buffer.expect_unchanged(input))?;
        scratch.content::<u8>()?;
        given.iter().map(Guarded::content).collect()
    }

    fn quantize(
        &self,
        values: &[u8],
        element: ElementType,
        [rows, k]: [usize; 2],
        rule: ScaleRule,
    ) -> Checked<Matrix<'static>> {
        let quantize = mxfp4::Quantize::prepare(self.0, rows, k, element, rule)?;
        let (input, output) = (self.input("values", values, 16)?, self.matrix_output(quantize.format())?);
        quantize.run(&mut self.0.stream(), rows, input.view()?, output.view()?)?;
        input.expect_unchanged(values)?;
        output.content()
    }

    fn dequantize(&self, matrix: &Matrix<'_>, element: ElementType) -> Checked<Vec<u8>> {
        let (rows, k) = (matrix.format().rows(), matrix.format().columns());
        let (input, output) =
            (self.matrix_input(matrix, true)?, self.output("values", rows * k * element.bytes(), 16)?);
        let dequantize = mxfp4::Dequantize::prepare(self.0, rows, k, element)?;
        dequantize.run(&mut self.0.stream(), rows, input.view()?, output.view()?)?;
        output.content()
    }

    fn convert(&self, matrix: &Matrix<'_>, layout: Layout) -> Checked<Matrix<'static>> {
        let convert = mxfp4::Convert::prepare(self.0, matrix.format(), layout)?;
        let (input, output) = (self.matrix_input(matrix, true)?, self.matrix_output(convert.format())?);
        convert.run(&mut self.0.stream(), input.view()?, output.view()?)?;
        output.content()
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
    ) -> Checked<Vec<u16>> {
        let mut options = mxfp4::Options::default().with_tuner(self.tuner()?);
        options.candidate.clone_from(&way.candidate);
        let matmul = mxfp4::Matmul::prepare(self.0, problem.clone(), &options)?;
        let skew = |alignment: usize| alignment * usize::from(way.skewed);
        let (input, operand) = (self.input("a", a, skew(16))?, self.matrix_input(weights, way.skewed)?);
        let c = self.output("c", 2 * m * weights.format().rows(), skew(2))?;
        let scratch = self.output("scratch", matmul.scratch_bytes() as usize, skew(16))?;
        matmul.run(&mut self.0.stream(), m, input.view()?, operand.view()?, c.view()?, scratch.view()?)?;
        input.expect_unchanged(a)?;
        scratch.content::<u8>()?;
        c.content()
    }
}
