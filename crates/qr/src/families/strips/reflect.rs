//! Applies the Q of a finished factorisation by strips. One launch publishes every block reflector, and another takes
//! each strip of C through them all.

use gpu_core::declare::Specialise;
use gpu_core::{Capabilities, ElementType, MatrixUnit, Plan, pieces};
use kernwright_dense::algorithm::{Part, Wave};
use kernwright_dense::kernels::has_tensor_cores;

use super::cluster::{Cluster, Shrink};
use super::kernels::{PublishArguments, PublishKernel, ReflectArguments, ReflectKernel};
use super::schedule::{published_bytes, top_exponent};
use super::team::clear_mail;
use super::{SLIM, USUAL, are_few_and_short};
use crate::families::planner::WIDTH;

/// Beyond so many entries of H, products on `wgmma` are faster than teams.
const MOST_TEAM_ENTRIES: usize = 1 << 25;
/// Products are also faster where fewer teams than this fit the device at once.
const FEWEST_TEAMS: usize = 4;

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
    /// The matrices that share the device.
    pub(crate) sharing: usize,
}

/// The blocks that hold a strip as tall as `h`, if the device has any.
fn cluster(h: Part, sharing: usize, caps: &Capabilities) -> Option<Cluster> {
    let has_kernels = has_tensor_cores(caps) && h.element == ElementType::F32;
    let (block, rows) =
        if are_few_and_short(sharing, h.height, caps) { (SLIM, SLIM.rows()) } else { (USUAL, h.height) };
    block.cluster(rows, Shrink::Loose, caps).filter(|_| has_kernels)
}

pub(crate) fn fits(h: Part, sharing: usize, caps: &Capabilities) -> bool {
    cluster(h, sharing, caps).is_some()
}

/// Whether it fits, and is faster than products for so many matrices.
pub(crate) fn suits(h: Part, batch: usize, caps: &Capabilities) -> bool {
    let is_large = caps.has(MatrixUnit::Wgmma) && h.shape(batch).len() > MOST_TEAM_ENTRIES;
    let team_suits = |team: Cluster| !is_large && team.at_once(caps) >= FEWEST_TEAMS;
    cluster(h, batch, caps).is_some_and(|cluster| !cluster.is_team || team_suits(cluster))
}

impl Reflection {
    /// Adds the launches, where it [`fits`].
    pub(crate) fn by_strips(&self, wave: &mut Wave<'_>) {
        let cluster = cluster(self.h, self.sharing, wave.caps).expect("it fits");
        let blocks = self.tau.width.div_ceil(WIDTH);
        let jobs_each = blocks.max(self.c.width.div_ceil(WIDTH));
        let bytes_each = published_bytes(self.h.height, blocks)
            + blocks * size_of::<i32>()
            + jobs_each * cluster.mailbox_bytes();
        let most_in_grid = wave.caps.limits.grid[0] as usize / cluster.size / jobs_each;
        for piece in pieces(wave.matrices.clone(), (wave.budget / bytes_each).min(most_in_grid)) {
            wave.matrices = piece;
            self.launch(wave, cluster, blocks);
        }
    }

    fn launch(&self, wave: &mut Wave<'_>, cluster: Cluster, blocks: usize) {
        let Self { h, tau, c, transposed, identity, keeps_rows, .. } = *self;
        let (batch, m, reflectors) = (wave.matrices.len(), h.height, tau.width);
        let (mut scratch, published_stride) = (wave.spare(), published_bytes(m, blocks));
        let published = scratch.take(wave.plan, batch * published_stride);
        let flags = scratch.take(wave.plan, batch * blocks * size_of::<i32>());
        let (h_strides, tau_stride) = (wave.strides(h), wave.strides(tau).matrix);
        let (h, tau) = (wave.region(h), wave.region(tau));
        let publish = |mail, teams| PublishArguments {
            mail,
            teams,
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
        let (n, c_strides, c) = (c.width, wave.strides(c), wave.region(c));
        let reflect = |mail, teams| ReflectArguments {
            mail,
            teams,
            c,
            h,
            tau,
            published,
            flags,
            m,
            n,
            reflectors,
            c_strides,
            h_strides,
            tau_stride,
            published_stride,
            top_exponent: top_exponent(m),
            identity,
            keeps_rows,
        };
        let (caps, threads, mailbox_bytes) = (wave.caps, cluster.threads(), cluster.mailbox_bytes());
        let fresh_mail = |plan: &mut Plan, jobs: usize| {
            { scratch }.take_any(plan, jobs * mailbox_bytes).inspect(|&mail| _ = clear_mail(plan, caps, mail))
        };

        let (jobs, kernel) = (batch * blocks, PublishKernel::of(cluster));
        let mail = fresh_mail(wave.plan, jobs);
        cluster.launch(wave.plan, caps, jobs, 0, mailbox_bytes, |plan, teams, grid| {
            plan.call(kernel.on(caps), publish(mail, teams), grid, threads)
        });

        let (jobs, kernel) = (
            batch * n.div_ceil(WIDTH),
            ReflectKernel { descends: !transposed, ..ReflectKernel::of(cluster) },
        );
        let mail = fresh_mail(wave.plan, jobs);
        cluster.launch(wave.plan, caps, jobs, 0, mailbox_bytes, |plan, teams, grid| {
            plan.call(kernel.on(caps), reflect(mail, teams), grid, threads)
        });
    }
}
