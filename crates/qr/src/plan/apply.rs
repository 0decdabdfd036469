//! Applies Q or Q^T from a finished factorisation.
//!
//! On tensor cores, one launch publishes every block reflector and another takes each strip of C through them all.
//! Elsewhere, the portable kernels make each panel's T and then apply it, unless the matrices are tiny.

use gpu_core::{ArtifactFormat, ElementType, MatrixUnit, Region, pieces};
use kernwright_kernels_cuda::{QR_PUBLISH, QR_REFLECT};

use super::WIDTH;
use super::grid::Grid;
use super::kernels::TINY;
use super::routine::Wave;
use super::strips::{published_bytes, top_exponent};
use super::team::{Block, Fit, MAX_TEAM, Team};
use super::update::{Target, Updates};
use crate::Shape;
use crate::routine::recipe::{Fill, Part};

const CHUNK_ROWS: usize = 512;
/// The most entries of H for which one thread takes a column through every reflector.
const MOST_TINY: usize = 256;

pub(super) struct Apply {
    pub(super) h: Part,
    pub(super) tau: Part,
    pub(super) c: Part,
    pub(super) transposed: bool,
    pub(super) identity: bool,
}

impl Apply {
    pub(super) fn plan(&self, wave: &mut Wave<'_>) {
        let (caps, Shape { rows, columns, .. }, reflectors) =
            (wave.caps, self.c.shape, self.tau.shape.columns);
        let has_cores = caps.has(MatrixUnit::MmaSync)
            && caps.accepts(ArtifactFormat::CudaSource)
            && wave.real == ElementType::F32;
        let team =
            Block { warps: 8, tiles: 4 }.team(rows, Fit::Loose, caps).filter(|_| has_cores && reflectors > 0);
        if self.identity && team.is_none() {
            let nothing = Part { shape: Shape::new(1, 0, 0), ..self.c };
            wave.copy(nothing, self.c, Fill { diagonal: 1.0, ..Fill::default() });
        }
        if reflectors == 0 || self.c.shape.is_empty() {
            return;
        }
        if team.is_none() && rows * reflectors <= MOST_TINY {
            return self.one_by_one(wave);
        }
        let strips = columns.div_ceil(WIDTH);
        let scratch =
            Updates::scratch_values(CHUNK_ROWS, [rows, columns]).map(|values| values * wave.real.bytes());
        let each = match team {
            Some(_) => published_bytes(rows, reflectors.div_ceil(WIDTH)),
            None => scratch.iter().sum(),
        };
        let in_grid = caps.limits.grid[0] as usize / MAX_TEAM / strips.max(reflectors.div_ceil(WIDTH));
        let whole = wave.matrices.clone();
        for piece in pieces(whole.clone(), (wave.budget / each).min(team.map_or(usize::MAX, |_| in_grid))) {
            wave.matrices = piece;
            match team {
                Some(team) => self.on_tensor_cores(wave, team, each),
                None => self.by_panels(wave, scratch),
            }
        }
        wave.matrices = whole;
    }

    fn on_tensor_cores(&self, wave: &mut Wave<'_>, team: Team, each: usize) {
        let (Shape { rows, columns, .. }, reflectors) = (self.c.shape, self.tau.shape.columns);
        let (published, blocks) = (wave.spare(wave.matrices.len() * each), reflectors.div_ceil(WIDTH));
        let publish = (
            team.kernel("qr_publish", QR_PUBLISH),
            blocks,
            vec![wave.region(self.h), wave.region(self.tau), published],
            [&[rows, reflectors][..], &wave.strides(self.h), &[each, usize::from(!self.transposed)]].concat(),
        );
        let reflect = (
            team.kernel("qr_reflect", QR_REFLECT).with("DESCENDS", (!self.transposed).into()),
            columns.div_ceil(WIDTH),
            vec![wave.region(self.c), published],
            [
                &[rows, columns][..],
                &wave.strides(self.c),
                &[each, blocks, top_exponent(rows), self.identity.into()],
            ]
            .concat(),
        );
        for (kernel, teams, regions, scalars) in [publish, reflect] {
            let grid = [wave.matrices.len() * teams * team.size, 1, 1];
            let launch = wave.plan.launch(kernel.with("UNALIGNED", 0), grid, 32 * team.block.warps);
            launch.shared(team.shared_bytes()).regions(regions).scalars(scalars).cluster = team.size as u32;
        }
    }

    fn one_by_one(&self, wave: &mut Wave<'_>) {
        let (Shape { rows, columns, .. }, batch) = (self.c.shape, wave.matrices.len());
        let own = [batch, rows, columns, self.tau.shape.columns, self.transposed.into()];
        let scalars = [&own[..], &wave.strides(self.h), &wave.strides(self.c)].concat();
        let regions = [self.h, self.tau, self.c].map(|part| wave.region(part));
        let (kernel, grid) =
            (TINY.kernel(wave.caps, wave.real, 0).0, wave.caps.folded_grid((batch * columns).div_ceil(256)));
        wave.plan.launch(kernel, grid, 256).regions(regions).scalars(scalars);
    }

    /// `scratch` has the bytes of a matrix's T and of its shares.
    fn by_panels(&self, wave: &mut Wave<'_>, scratch: [usize; 2]) {
        let (Shape { rows, columns, .. }, reflectors) = (self.c.shape, self.tau.shape.columns);
        let shape = Shape::new(wave.matrices.len(), rows, reflectors);
        let [t, shares] = scratch.map(|each| (each * shape.batch) as u64);
        let Region { slot, offset, .. } = wave.spare((t + shares) as usize);
        let updates = Updates {
            t: slot.region(offset, t),
            shares: slot.region(offset + t, shares),
            chunk_rows: CHUNK_ROWS,
        };
        let [h, tau, region] = [self.h, self.tau, self.c].map(|part| wave.region(part));
        let [strides, c_strides] = [self.h, self.c].map(|part| wave.strides(part));
        let mut grid = Grid { plan: wave.plan, caps: wave.caps, real: wave.real, shape, strides, h, tau };
        let mut panels: Vec<_> = pieces(0..reflectors, WIDTH).collect();
        if !self.transposed {
            panels.reverse();
        }
        for panel in panels {
            // The identity's columns before a panel are still zero from its first row down.
            let columns = if self.identity { panel.start } else { 0 }..columns;
            if !columns.is_empty() {
                updates.make_t(&mut grid, &panel);
                updates.apply(
                    &mut grid,
                    &panel,
                    Target { region, strides: c_strides, columns },
                    self.transposed,
                );
            }
        }
    }
}
