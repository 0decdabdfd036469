//! Applies Q or Q^T from a finished factorisation.
//!
//! On tensor cores, one launch publishes every block reflector and another takes each strip of C through them all.
//! Elsewhere, the portable kernels make each panel's T and then apply it, unless the matrices are tiny.

use gpu_core::declare::Specialise;
use gpu_core::{ArtifactFormat, Capabilities, ElementType, MatrixUnit, Result, pieces};
use kernwright_dense::algorithm::{Part, Recipe, SOFTWARE_ROWS, Step, Wave};
use kernwright_dense::host::Memory;

use super::householder;
use crate::Shape;
use crate::families::packed::{TinyArguments, TinyKernel};
use crate::families::planner::WIDTH;
use crate::families::portable::grid::Batch;
use crate::families::portable::update::{Target, Updates};
use crate::families::strips::cluster::{Block, Cluster, MAX_CLUSTER, Shrink};
use crate::families::strips::kernels::{PublishArguments, PublishKernel, ReflectArguments, ReflectKernel};
use crate::families::strips::schedule::{published_bytes, top_exponent};

const CHUNK_ROWS: usize = 512;
/// The most entries of H for which one thread takes a column through every reflector.
const MOST_TINY: usize = 256;
const TINY_THREADS: usize = 256;

/// C becomes Q C or Q^T C.
#[derive(Clone, Copy)]
pub(crate) struct Apply {
    pub(crate) h: Part,
    pub(crate) tau: Part,
    pub(crate) c: Part,
    pub(crate) transposed: bool,
    /// Whether C starts as the identity, whatever it holds.
    pub(crate) identity: bool,
}

impl Apply {
    pub(crate) fn add_to(self, recipe: &mut Recipe) {
        // The strip kernel makes its own.
        if self.identity && recipe.caps.as_ref().and_then(|caps| self.cluster(caps)).is_none() {
            recipe.identity(self.c);
        }
        if !self.tau.is_empty() && !self.c.is_empty() {
            recipe.add(self);
        }
    }

    /// The blocks that hold a strip of C, if the tensor cores can take it.
    fn cluster(&self, caps: &Capabilities) -> Option<Cluster> {
        let has_cores = caps.has(MatrixUnit::MmaSync) && caps.accepts(ArtifactFormat::CudaSource);
        let cluster = Block { warps: 8, tiles: 4 }.cluster(self.c.height, Shrink::Loose, caps);
        cluster.filter(|_| has_cores && self.c.element == ElementType::F32 && !self.tau.is_empty())
    }

    fn on_tensor_cores(&self, wave: &mut Wave<'_>, cluster: Cluster, published_stride: usize) {
        let Self { h, tau, c, transposed, identity } = *self;
        let (batch, m, blocks) = (wave.matrices.len(), c.height, tau.width.div_ceil(WIDTH));
        let published = wave.spare().take(wave.plan, batch * published_stride);
        let publish = PublishArguments {
            h: wave.region(h),
            tau: wave.region(tau),
            published,
            m,
            reflectors: tau.width,
            h_strides: wave.strides(h),
            published_stride,
            reversed: !transposed,
        };
        let reflect = ReflectArguments {
            c: wave.region(c),
            published,
            m,
            n: c.width,
            c_strides: wave.strides(c),
            published_stride,
            blocks,
            top_exponent: top_exponent(m),
            identity,
        };
        let (grid, threads) = (|clusters: usize| [batch * clusters * cluster.size, 1, 1], cluster.threads());
        let launch = wave.plan.call(PublishKernel::of(cluster).on(wave.caps), publish, grid(blocks), threads);
        launch.shared(cluster.shared_bytes()).cluster = cluster.size as u32;
        let kernel = ReflectKernel { descends: !transposed, ..ReflectKernel::of(cluster) };
        let launch = wave.plan.call(kernel.on(wave.caps), reflect, grid(c.width.div_ceil(WIDTH)), threads);
        launch.shared(cluster.shared_bytes()).cluster = cluster.size as u32;
    }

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
            transposed,
            h_strides: wave.strides(h),
            c_strides: wave.strides(c),
        };
        let kernel = TinyKernel { double: wave.real == ElementType::F64 }.on(wave.caps);
        wave.plan.call(
            kernel,
            arguments,
            wave.caps.folded_grid((batch * c.width).div_ceil(TINY_THREADS)),
            TINY_THREADS,
        );
    }

    fn by_panels(&self, wave: &mut Wave<'_>) {
        let (Self { h, tau, c, transposed, identity }, real) = (*self, wave.real);
        let (mut scratch, c_shape) = (wave.spare(), wave.shape(c));
        let updates = Updates::new(wave.plan, &mut scratch, real, c_shape, CHUNK_ROWS);
        let (region, c_strides) = (wave.region(c), wave.strides(c));
        let (shape, strides) = (Shape { columns: tau.width, ..c_shape }, wave.strides(h));
        let (h, tau) = (wave.region(h), wave.region(tau));
        let mut batch = Batch { plan: wave.plan, caps: wave.caps, real, shape, strides, h, tau };
        let mut panels: Vec<_> = pieces(0..shape.columns, WIDTH).collect();
        if !transposed {
            panels.reverse();
        }
        for panel in panels {
            // The identity's columns before a panel are still zero from its first row down.
            let columns = if identity { panel.start } else { 0 }..c.width;
            if !columns.is_empty() {
                updates.make_t(&mut batch, &panel);
                updates.apply(&mut batch, &panel, Target { region, strides: c_strides, columns }, transposed);
            }
        }
    }
}

impl Step for Apply {
    fn reads(&self) -> Vec<Part> {
        vec![self.h, self.tau]
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.c]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (c, reflectors, cluster) = (self.c, self.tau.width, self.cluster(wave.caps));
        wave.caps.expect_short_loops(c.height, SOFTWARE_ROWS)?;
        if cluster.is_none() && c.height * reflectors <= MOST_TINY {
            self.one_by_one(wave);
            return Ok(());
        }
        let (each, most) = match cluster {
            Some(_) => (
                published_bytes(c.height, reflectors.div_ceil(WIDTH)),
                wave.caps.limits.grid[0] as usize / MAX_CLUSTER / c.width.max(reflectors).div_ceil(WIDTH),
            ),
            None => (Updates::bytes_each(wave.real, c.shape(1), CHUNK_ROWS), usize::MAX),
        };
        for piece in pieces(wave.matrices.clone(), (wave.budget / each).min(most)) {
            wave.matrices = piece;
            match cluster {
                Some(cluster) => self.on_tensor_cores(wave, cluster, each),
                None => self.by_panels(wave),
            }
        }
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { h, tau, c, transposed, identity } = *self;
        memory.update(c, |columns, memory| {
            householder::apply(&memory.columns(h)?, c.height, &memory[tau], columns, transposed, identity);
            Ok(())
        })
    }
}
