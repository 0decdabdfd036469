//! Applies the Q of a finished factorisation by strips. One launch publishes every block reflector, and another takes
//! each strip of C through them all.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, ElementType, pieces};
use kernwright_dense::algorithm::{Part, Wave};
use kernwright_dense::kernels::has_tensor_cores;

use super::USUAL;
use super::cluster::{Cluster, MAX_CLUSTER, Shrink};
use super::kernels::{PublishArguments, PublishKernel, ReflectArguments, ReflectKernel};
use super::schedule::{published_bytes, top_exponent};
use crate::families::planner::WIDTH;

/// C becomes Q C or Q^T C.
#[derive(Clone, Copy)]
pub(crate) struct Reflection {
    pub(crate) h: Part,
    pub(crate) tau: Part,
    pub(crate) c: Part,
    pub(crate) transposed: bool,
    /// Whether C is the identity, part of which a reflector cannot change. Strips make it themselves.
    pub(crate) identity: bool,
    /// Whether small rows must keep their digits, and the reflectors may be any finite ones.
    pub(crate) keeps_rows: bool,
}

/// The blocks that hold a strip as tall as `h`, if the device has any.
fn cluster(h: Part, caps: &Capabilities) -> Option<Cluster> {
    let has_kernels = has_tensor_cores(caps) && h.element == ElementType::F32;
    USUAL.cluster(h.height, Shrink::Loose, caps).filter(|_| has_kernels)
}

pub(crate) fn fits(h: Part, caps: &Capabilities) -> bool {
    cluster(h, caps).is_some()
}

/// Whether it fits, and is faster than products for so many matrices.
pub(crate) fn suits(h: Part, batch: usize, caps: &Capabilities) -> bool {
    fits(h, caps) && super::suit(h.shape(batch), caps)
}

impl Reflection {
    /// Adds the launches, where it [`fits`].
    pub(crate) fn by_strips(&self, wave: &mut Wave<'_>) {
        let cluster = cluster(self.h, wave.caps).expect("it fits");
        let blocks = self.tau.width.div_ceil(WIDTH);
        let bytes_each = published_bytes(self.h.height, blocks) + blocks * size_of::<i32>();
        let jobs_each = blocks.max(self.c.width.div_ceil(WIDTH));
        let most_in_grid = wave.caps.limits.grid[0] as usize / MAX_CLUSTER / jobs_each;
        for piece in pieces(wave.matrices.clone(), (wave.budget / bytes_each).min(most_in_grid)) {
            wave.matrices = piece;
            self.launch(wave, cluster, blocks);
        }
    }

    fn launch(&self, wave: &mut Wave<'_>, cluster: Cluster, blocks: usize) {
        let Self { h, tau, c, transposed, identity, keeps_rows } = *self;
        let (batch, m, reflectors) = (wave.matrices.len(), h.height, tau.width);
        let (mut scratch, published_stride) = (wave.spare(), published_bytes(m, blocks));
        let published = scratch.take(wave.plan, batch * published_stride);
        let flags = scratch.take(wave.plan, batch * blocks * size_of::<i32>());
        let (h_strides, tau_stride) = (wave.strides(h), wave.strides(tau).matrix);
        let (h, tau) = (wave.region(h), wave.region(tau));
        let publish = PublishArguments {
            h,
            tau,
            published,
            flags,
            m,
            reflectors,
            h_strides,
            tau_stride,
            published_stride,
            reversed: !transposed,
        };
        let reflect = ReflectArguments {
            c: wave.region(c),
            h,
            tau,
            published,
            flags,
            m,
            n: c.width,
            reflectors,
            c_strides: wave.strides(c),
            h_strides,
            tau_stride,
            published_stride,
            top_exponent: top_exponent(m),
            identity,
            keeps_rows,
        };
        let (grid, threads) = (|clusters: usize| [batch * clusters * cluster.size, 1, 1], cluster.threads());
        let launch = wave.plan.call(PublishKernel::of(cluster).on(wave.caps), publish, grid(blocks), threads);
        launch.shared(cluster.shared_bytes()).cluster = cluster.size as u32;
        let kernel = ReflectKernel { descends: !transposed, ..ReflectKernel::of(cluster) };
        let launch = wave.plan.call(kernel.on(wave.caps), reflect, grid(c.width.div_ceil(WIDTH)), threads);
        launch.shared(cluster.shared_bytes()).cluster = cluster.size as u32;
    }
}
