//! 4-bit matrices on the host and on a device.

use std::borrow::Cow;

use gpu_core::{Backend, Buffer, Result, View, require};

use crate::memory::collect;
use crate::{Convert, Format, Layout};

/// A 4-bit matrix on the host, owned or borrowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matrix<'a> {
    format: Format,
    codes: Cow<'a, [u8]>,
    scales: Cow<'a, [u8]>,
    /// Their bits.
    tensor_scales: Cow<'a, [u32]>,
}

impl<'a> Matrix<'a> {
    /// Checks that `codes` and `scales` have exactly the sizes that `format` gives them. Any tensor scales are 1.
    pub fn new(
        format: Format,
        codes: impl Into<Cow<'a, [u8]>>,
        scales: impl Into<Cow<'a, [u8]>>,
    ) -> Result<Self> {
        let (codes, scales) = (codes.into(), scales.into());
        let parts =
            [("codes", codes.len(), format.codes_bytes()), ("scales", scales.len(), format.scales_bytes())];
        for (name, given, needed) in parts {
            require!(
                given == needed,
                "a matrix of {format} has {needed} bytes of {name}, but {given} were given"
            );
        }
        let tensor_scales = collect(format.tensor_scales(), std::iter::repeat(1f32.to_bits()))?.into();
        Ok(Self { format, codes, scales, tensor_scales })
    }

    /// Sets its tensor scales, each of which serves an equal run of rows: so there may be one in all, one for each
    /// expert, or one for each row. A matrix whose encoding has none takes none.
    pub fn with_tensor_scales(self, scales: &[f32]) -> Result<Self> {
        let (format, given) = (self.format, scales.len());
        let fits = format.tensor_scales().is_multiple_of(given)
            && (given == 0 || format.encoding().has_tensor_scales());
        require!(fits, "{given} tensor scales do not fit a matrix of {format}");
        let run = format.tensor_scales() / given.max(1);
        let each = scales.iter().flat_map(|scale| std::iter::repeat_n(scale.to_bits(), run));
        Ok(Self { tensor_scales: collect(format.tensor_scales(), each)?.into(), ..self })
    }

    /// Its shape and layout.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Its codes, two to a byte.
    pub fn codes(&self) -> &[u8] {
        &self.codes
    }

    /// Its scale bytes.
    pub fn scales(&self) -> &[u8] {
        &self.scales
    }

    /// The tensor scale of each row, if its encoding has them.
    pub fn tensor_scales(&self) -> &[f32] {
        bytemuck::cast_slice(&self.tensor_scales)
    }

    /// Its codes and its scale bytes, without any tensor scales.
    pub fn into_parts(self) -> (Vec<u8>, Vec<u8>) {
        (self.codes.into_owned(), self.scales.into_owned())
    }

    /// One matrix of a stack.
    pub fn expert(&self, index: usize) -> Result<Matrix<'_>> {
        require!(index < self.format.experts(), "there is no expert {index} in {}", self.format);
        let one = self.format.with_experts(1)?;
        let (codes, scales) = (one.codes_bytes(), one.scales_bytes());
        Ok(Matrix {
            format: one,
            codes: self.codes[index * codes..][..codes].into(),
            scales: self.scales[index * scales..][..scales].into(),
            tensor_scales: self.tensor_scales[index * one.tensor_scales()..][..one.tensor_scales()].into(),
        })
    }

    /// The codes and the scale of span `g` of row `r`.
    pub(crate) fn span(&self, r: usize, g: usize) -> (&[u8], u8) {
        let (codes, scale) = self.format.locate(r, g);
        (&self.codes[codes..][..self.format.encoding().span_bytes()], self.scales[scale])
    }
}

/// A 4-bit matrix that owns its device memory.
#[derive(Debug)]
pub struct DeviceMatrix<B: Backend> {
    format: Format,
    codes: Buffer<B>,
    scales: Buffer<B>,
    tensor_scales: Option<Buffer<B>>,
}

impl<B: Backend> DeviceMatrix<B> {
    /// Allocates a matrix of unspecified content.
    pub fn new(backend: &B, format: Format) -> Result<Self> {
        let allocate = |bytes: usize| Buffer::new(backend, bytes as u64);
        let (codes, scales) = (allocate(format.codes_bytes())?, allocate(format.scales_bytes())?);
        let tensor_scales =
            format.encoding().has_tensor_scales().then(|| allocate(format.tensor_scales_bytes()));
        Ok(Self { format, codes, scales, tensor_scales: tensor_scales.transpose()? })
    }

    /// Copies `matrix` to a device as it is.
    pub fn upload(backend: &B, matrix: &Matrix<'_>) -> Result<Self> {
        let uploaded = Self::new(backend, matrix.format)?;
        uploaded.view().write(matrix.codes(), matrix.scales(), matrix.tensor_scales())?;
        Ok(uploaded)
    }

    /// Makes prepacked weights from a matrix of `format` that is on the device, and waits for them.
    pub fn prepack(backend: &B, format: Format, matrix: MatrixView<'_, B>) -> Result<Self> {
        let matrix = matrix.expect(format)?;
        let packed = Self::new(backend, format.with_layout(Layout::Prepacked)?)?;
        Convert::prepare(backend, format, Layout::Prepacked)?.run(
            &mut backend.stream(),
            matrix,
            packed.view(),
        )?;
        backend.synchronize()?;
        Ok(packed)
    }

    /// Waits for the backend's own stream and copies the matrix to the host.
    pub fn download(&self) -> Result<Matrix<'static>> {
        let tensor_scales = self.tensor_scales.as_ref().map(Buffer::to_vec).transpose()?;
        Matrix::new(self.format, self.codes.to_vec::<u8>()?, self.scales.to_vec::<u8>()?)?
            .with_tensor_scales(&tensor_scales.unwrap_or_default())
    }

    /// Its shape and layout.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Borrows it for a run.
    pub fn view(&self) -> MatrixView<'_, B> {
        MatrixView {
            codes: self.codes.view(),
            scales: self.scales.view(),
            tensor_scales: self.tensor_scales.as_ref().map(Buffer::view),
            format: Some(self.format),
        }
    }
}

/// The codes and scales of a 4-bit matrix, wherever on a device they lie.
#[derive(Debug)]
pub struct MatrixView<'a, B: Backend> {
    pub(crate) codes: View<'a, B>,
    pub(crate) scales: View<'a, B>,
    pub(crate) tensor_scales: Option<View<'a, B>>,
    format: Option<Format>,
}

impl<B: Backend> Clone for MatrixView<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B: Backend> Copy for MatrixView<'_, B> {}

impl<'a, B: Backend> MatrixView<'a, B> {
    /// A matrix in the caller's buffers, taken to have whatever format a run was prepared for. The
    /// codes must start at a multiple of 16 bytes, and so must prepacked scales.
    pub fn new(codes: View<'a, B>, scales: View<'a, B>) -> Self {
        Self { codes, scales, tensor_scales: None, format: None }
    }

    /// Adds [its tensor scales](Format::tensor_scales), in f32.
    #[must_use]
    pub fn with_tensor_scales(self, tensor_scales: impl Into<Option<View<'a, B>>>) -> Self {
        Self { tensor_scales: tensor_scales.into(), ..self }
    }

    /// Checks what it knows of its format.
    pub(crate) fn expect_codes(self, expected: Format) -> Result<Self> {
        let given = self.format.unwrap_or(expected);
        require!(given == expected, "a matrix of {expected} was expected, but one of {given} was given");
        let encoding = expected.encoding();
        require!(
            encoding.has_tensor_scales() || self.tensor_scales.is_none(),
            "{encoding} has no tensor scales"
        );
        Ok(self)
    }

    /// The same, and that it has any tensor scales.
    pub(crate) fn expect(self, expected: Format) -> Result<Self> {
        let lacks_them = expected.encoding().has_tensor_scales() && self.tensor_scales.is_none();
        self.expect_codes(expected)?;
        require!(!lacks_them, "a matrix of {expected} needs its tensor scales; see `with_tensor_scales`");
        Ok(self)
    }

    /// Those of its three slots. A slot of no bytes takes any view.
    pub(crate) fn views(self) -> [View<'a, B>; 3] {
        [self.codes, self.scales, self.tensor_scales.unwrap_or(self.scales)]
    }

    /// Copies host data to the start of each part.
    pub(crate) fn write(self, codes: &[u8], scales: &[u8], tensor_scales: &[f32]) -> Result<()> {
        self.codes.write(codes)?;
        self.scales.write(scales)?;
        self.tensor_scales.map_or(Ok(()), |view| view.write(tensor_scales))
    }
}
