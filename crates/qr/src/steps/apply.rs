//! Applies Q or Q^T in one step: on the host, by strips on the tensor cores, with the portable kernels, which make each
//! panel's T and then apply it, or to tiny matrices one reflector at a time.

use gpu_core::declare::Specialise;
use gpu_core::{Result, pieces};
use kernwright_dense::algorithm::{Part, SOFTWARE_ROWS, Step, Wave};
use kernwright_dense::host::Memory;

use super::householder;
use crate::Shape;
use crate::families::packed::{TinyArguments, TinyKernel};
use crate::families::planner::WIDTH;
use crate::families::portable::grid::Batch;
use crate::families::portable::update::{Target, Updates};
use crate::families::strips::reflect::{self, Reflection};

const CHUNK_ROWS: usize = 512;
/// The most entries of H for which one thread takes a column through every reflector.
pub(super) const MOST_TINY: usize = 256;
const TINY_THREADS: usize = 256;

impl Reflection {
    fn one_by_one(&self, wave: &mut Wave<'_>) {
        let (Self { h, tau, c, transposed, .. }, batch) = (*self, wave.matrices.len());
        let arguments = TinyArguments {
            h: wave.region(h),
            tau: wave.region(tau),
            c: wave.region(c),
            batch,
            m: c.height,
            columns: c.width,
            reflectors: tau.width,
            tau_stride: wave.strides(tau).matrix,
            transposed,
            h_strides: wave.strides(h),
            c_strides: wave.strides(c),
        };
        let kernel = TinyKernel { double: wave.is_double() }.on(wave.caps);
        wave.plan.call(
            kernel,
            arguments,
            wave.caps.folded_grid((batch * c.width).div_ceil(TINY_THREADS)),
            TINY_THREADS,
        );
    }

    fn by_panels(&self, wave: &mut Wave<'_>) {
        let (Self { h, tau, c, transposed, identity, .. }, real) = (*self, wave.real);
        let (mut scratch, c_shape) = (wave.spare(), wave.shape(c));
        let updates = Updates::new(wave.plan, &mut scratch, real, c_shape, CHUNK_ROWS);
        let (region, c_strides) = (wave.region(c), wave.strides(c));
        let (shape, strides) = (Shape { columns: tau.width, ..c_shape }, wave.strides(h));
        let (tau_stride, h, tau) = (wave.strides(tau).matrix, wave.region(h), wave.region(tau));
        let mut batch = Batch { plan: wave.plan, caps: wave.caps, real, shape, strides, h, tau };
        let mut panels: Vec<_> = pieces(0..shape.columns, WIDTH).collect();
        if !transposed {
            panels.reverse();
        }
        for panel in panels {
            // The identity's columns before a panel are still zero from its first row down.
            let columns = if identity { panel.start } else { 0 }..c.width;
            if !columns.is_empty() {
                updates.make_t(&mut batch, &panel, tau_stride);
                updates.apply(&mut batch, &panel, Target { region, strides: c_strides, columns }, transposed);
            }
        }
    }
}

impl Step for Reflection {
    fn reads(&self) -> Vec<Part> {
        vec![self.h, self.tau]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.c]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        wave.caps.expect_short_loops(self.c.height, SOFTWARE_ROWS)?;
        if self.c.height * self.tau.width <= MOST_TINY {
            self.one_by_one(wave);
            return Ok(());
        }
        if reflect::fits(self.h, self.sharing, wave.caps) {
            self.by_strips(wave);
            return Ok(());
        }
        for piece in pieces(
            wave.matrices.clone(),
            wave.budget / Updates::bytes_each(wave.real, self.c.shape(1), CHUNK_ROWS),
        ) {
            wave.matrices = piece;
            self.by_panels(wave);
        }
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { h, tau, c, transposed, identity, .. } = *self;
        memory.update(c, |columns, memory| {
            householder::apply(
                &memory.columns(h)?,
                c.height,
                &memory[tau][..tau.width],
                columns,
                transposed,
                identity,
            );
            Ok(())
        })
    }
}
