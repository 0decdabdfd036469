//! MXFP4 matrices on the host and on a device.

use std::borrow::Cow;

use gpu_core::{Backend, Buffer, Result, View, require};

use crate::format::BLOCK_BYTES;
use crate::{Convert, Format, Layout};

/// An MXFP4 matrix on the host, owned or borrowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matrix<'a> {
    format: Format,
    codes: Cow<'a, [u8]>,
    scales: Cow<'a, [u8]>,
}

impl<'a> Matrix<'a> {
    /// Checks that `codes` and `scales` have exactly the sizes that `format` gives them.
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
        Ok(Self { format, codes, scales })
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

    /// Its codes and its scales.
    pub fn into_parts(self) -> (Vec<u8>, Vec<u8>) {
        (self.codes.into_owned(), self.scales.into_owned())
    }

    /// One matrix of a stack.
    pub fn expert(&self, index: usize) -> Result<Matrix<'_>> {
        require!(index < self.format.experts(), "there is no expert {index} in {}", self.format);
        let one = self.format.with_experts(1)?;
        let (codes, scales) = (one.codes_bytes(), one.scales_bytes());
        Matrix::new(one, &self.codes[index * codes..][..codes], &self.scales[index * scales..][..scales])
    }

    /// The codes and the scale of block `g` of row `r`.
    pub(crate) fn block(&self, r: usize, g: usize) -> (&[u8], u8) {
        let (codes, scale) = self.format.locate(r, g);
        (&self.codes[codes..][..BLOCK_BYTES], self.scales[scale])
    }
}

/// An MXFP4 matrix that owns its device memory.
#[derive(Debug)]
pub struct DeviceMatrix<B: Backend> {
    format: Format,
    codes: Buffer<B>,
    scales: Buffer<B>,
}

impl<B: Backend> DeviceMatrix<B> {
    /// Allocates a matrix of unspecified content.
    pub fn new(backend: &B, format: Format) -> Result<Self> {
        let allocate = |bytes: usize| Buffer::new(backend, bytes as u64);
        Ok(Self { format, codes: allocate(format.codes_bytes())?, scales: allocate(format.scales_bytes())? })
    }

    /// Copies `matrix` to a device as it is.
    pub fn upload(backend: &B, matrix: &Matrix<'_>) -> Result<Self> {
        let (codes, scales) =
            (Buffer::from_slice(backend, matrix.codes())?, Buffer::from_slice(backend, matrix.scales())?);
        Ok(Self { format: matrix.format, codes, scales })
    }

    /// Makes prepacked weights from a matrix of `format` that is on the device, and waits for them.
    pub fn prepack(backend: &B, format: Format, matrix: MatrixView<'_, B>) -> Result<Self> {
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
        Matrix::new(self.format, self.codes.to_vec::<u8>()?, self.scales.to_vec::<u8>()?)
    }

    /// Its shape and layout.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Borrows it for a run.
    pub fn view(&self) -> MatrixView<'_, B> {
        MatrixView { codes: self.codes.view(), scales: self.scales.view(), format: Some(self.format) }
    }
}

/// The codes and scales of an MXFP4 matrix, wherever on a device they lie.
#[derive(Debug)]
pub struct MatrixView<'a, B: Backend> {
    pub(crate) codes: View<'a, B>,
    pub(crate) scales: View<'a, B>,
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
        Self { codes, scales, format: None }
    }

    pub(crate) fn expect(self, expected: Format) -> Result<Self> {
        let given = self.format.unwrap_or(expected);
        require!(given == expected, "a matrix of {expected} was expected, but one of {given} was given");
        Ok(self)
    }
}
