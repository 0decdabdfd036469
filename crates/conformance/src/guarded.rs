//! Device buffers between guard bytes.

use bytemuck::{Pod, cast_slice, pod_collect_to_vec};
use gpu_core::{Backend, Buffer, ElementType, View};
use kernwright_mxfp4::{Format, Layout, Matrix, MatrixView};

use crate::stack::Stack;
use crate::suite::{Checked, ensure};
use crate::values::POISON;

const GUARD_BYTES: usize = 256;

/// Data between two runs of poison. A read of them spoils the result, and a write is noticed.
pub(crate) struct Guarded<B: Backend> {
    name: &'static str,
    buffer: Buffer<B>,
    start: usize,
    bytes: usize,
}

/// Makes guarded buffers on any backend.
pub(crate) trait Guard: Backend {
    /// Uploads `data`, `skew` bytes past an aligned address.
    fn input<T: Pod>(&self, name: &'static str, data: &[T], skew: usize) -> Checked<Guarded<Self>> {
        let (start, bytes) = (GUARD_BYTES + skew, size_of_val(data));
        let mut image = vec![POISON; start + bytes + GUARD_BYTES];
        image[start..][..bytes].copy_from_slice(cast_slice(data));
        Ok(Guarded { name, buffer: Buffer::from_slice(self, &image)?, start, bytes })
    }

    fn output(&self, name: &'static str, bytes: usize, skew: usize) -> Checked<Guarded<Self>> {
        self.input(name, &vec![POISON; bytes], skew)
    }

    fn matrix_input(&self, matrix: &Matrix<'_>, skewed: bool) -> Checked<GuardedMatrix<Self>> {
        let scales_skew = if matrix.format().layout() == Layout::Prepacked { 16 } else { 1 };
        let codes = self.input("codes", matrix.codes(), 16 * usize::from(skewed))?;
        let scales = self.input("scales", matrix.scales(), scales_skew * usize::from(skewed))?;
        let tensor_scales = self.input("tensor scales", matrix.tensor_scales(), 4 * usize::from(skewed))?;
        Ok(GuardedMatrix { format: matrix.format(), codes, scales, tensor_scales })
    }

    fn stack(&self, stack: &Stack, element: Option<ElementType>) -> Checked<GuardedStack<Self>> {
        let bias =
            stack.bias.as_ref().zip(element).map(|(bias, element)| self.input("bias", bias, element.bytes()));
        Ok(GuardedStack(self.matrix_input(&stack.weights, true)?, bias.transpose()?))
    }

    fn matrix_output(&self, format: Format) -> Checked<GuardedMatrix<Self>> {
        let (codes, scales) = (
            self.output("codes", format.codes_bytes(), 16)?,
            self.output("scales", format.scales_bytes(), 1)?,
        );
        let tensor_scales = self.output("tensor scales", size_of::<f32>() * format.tensor_scales(), 4)?;
        Ok(GuardedMatrix { format, codes, scales, tensor_scales })
    }
}

impl<B: Backend> Guard for B {}

impl<B: Backend> Guarded<B> {
    pub(crate) fn view(&self) -> Checked<View<'_, B>> {
        Ok(self.buffer.view().slice(self.start as u64..(self.start + self.bytes) as u64)?)
    }

    /// Checks the guards, and returns what lies between them.
    pub(crate) fn content<T: Pod>(&self) -> Checked<Vec<T>> {
        let image = self.buffer.to_vec::<u8>()?;
        let (before, rest) = image.split_at(self.start);
        let (data, after) = rest.split_at(self.bytes);
        ensure!(before.iter().all(|&byte| byte == POISON), "bytes before `{}` were written", self.name);
        ensure!(after.iter().all(|&byte| byte == POISON), "bytes after `{}` were written", self.name);
        Ok(pod_collect_to_vec(data))
    }

    pub(crate) fn expect_unchanged<T: Pod>(&self, original: &[T]) -> Checked {
        ensure!(
            self.content::<u8>()? == cast_slice::<T, u8>(original),
            "the input `{}` was changed",
            self.name
        );
        Ok(())
    }
}

pub(crate) struct GuardedMatrix<B: Backend> {
    format: Format,
    codes: Guarded<B>,
    scales: Guarded<B>,
    tensor_scales: Guarded<B>,
}

impl<B: Backend> GuardedMatrix<B> {
    pub(crate) fn view(&self) -> Checked<MatrixView<'_, B>> {
        let tensor_scales = self.format.encoding().has_tensor_scales().then_some(self.tensor_scales.view()?);
        Ok(MatrixView::new(self.codes.view()?, self.scales.view()?).with_tensor_scales(tensor_scales))
    }

    pub(crate) fn content(&self) -> Checked<Matrix<'static>> {
        let matrix = Matrix::new(self.format, self.codes.content::<u8>()?, self.scales.content::<u8>()?)?;
        Ok(matrix.with_tensor_scales(&self.tensor_scales.content()?)?)
    }
}

/// Weights with their bias.
pub(crate) struct GuardedStack<B: Backend>(GuardedMatrix<B>, Option<Guarded<B>>);

impl<B: Backend> GuardedStack<B> {
    pub(crate) fn views(&self) -> Checked<(MatrixView<'_, B>, Option<View<'_, B>>)> {
        Ok((self.0.view()?, self.1.as_ref().map(Guarded::view).transpose()?))
    }
}
