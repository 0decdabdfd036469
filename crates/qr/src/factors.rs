//! Factoring data that is on the host.

use gpu_core::{Backend, Buffer, Result, require};

use crate::{Accuracy, Geqrf, Options, Problem, Shape, Strides};

/// Host data goes to a device in pieces of about this size, so that it need not all fit.
const PIECE_BYTES: u64 = 1 << 30;

/// A batch in LAPACK's compact form.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Factors {
    /// The shape of the input, and of `h`.
    pub shape: Shape,
    /// R on and above the diagonal, and the reflectors below it; row-major.
    pub h: Vec<f32>,
    /// The reflectors' scalars, min(m, n) for each matrix.
    pub tau: Vec<f32>,
}

impl Factors {
    /// A copy of `a`, ready to be factored in place.
    pub(crate) fn start(a: &[f32], shape: Shape) -> Result<Self> {
        require!(
            a.len() == shape.len(),
            "{shape} matrices have {} entries, but {} were given",
            shape.len(),
            a.len()
        );
        Ok(Self { shape, h: a.to_vec(), tau: vec![0.0; shape.batch * shape.reflectors()] })
    }
}

/// Copies the row-major matrices `a` to a device, factors them there, and waits for the result.
pub fn factor<B: Backend>(backend: &B, a: &[f32], shape: Shape, options: &Options) -> Result<Factors> {
    let mut factors = Factors::start(a, shape)?;
    if shape.is_empty() {
        return Ok(factors);
    }
    let each = shape.rows * shape.columns;
    let piece_bytes = PIECE_BYTES.min(backend.capabilities().limits.buffer_bytes);
    let batch = (piece_bytes as usize / size_of::<f32>() / each).clamp(1, shape.batch);
    let problem = Problem::new(Shape { batch, ..shape });
    // A fast result is checked against A, which must then stay.
    let in_place = options.accuracy == Accuracy::Full;
    let problem = if in_place { problem.in_place() } else { problem.with_output(Strides::row_major(shape)) };
    let qr = Geqrf::prepare(backend, problem, options)?;
    let input = (!in_place).then(|| Buffer::new(backend, qr.h_bytes())).transpose()?;
    let input = input.as_ref().map(Buffer::view);
    let (h, tau) = (Buffer::new(backend, qr.h_bytes())?, Buffer::new(backend, qr.tau_bytes())?);
    let scratch = Buffer::new(backend, qr.scratch_bytes())?;
    let pieces = factors.h.chunks_mut(batch * each).zip(factors.tau.chunks_mut(batch * shape.reflectors()));
    for (host_h, host_tau) in pieces {
        input.unwrap_or(h.view()).write(host_h)?;
        qr.run_batch(
            &mut backend.stream(),
            host_h.len() / each,
            input,
            h.view(),
            tau.view(),
            scratch.view(),
        )?;
        h.view().read(host_h)?;
        tau.view().read(host_tau)?;
    }
    Ok(factors)
}
