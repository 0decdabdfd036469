//! Applies Q or Q^T from a finished factorisation.
//!
//! On tensor cores, one launch publishes every block reflector and another takes each strip of C through them all.
//! Elsewhere, the portable update kernel runs for each panel.

use gpu_core::{ArtifactFormat, ElementType, MatrixUnit, pieces};
use kernwright_kernels_cuda::{QR_PUBLISH, QR_REFLECT};

use super::WIDTH;
use super::portable::{Grid, chunk_rows, update_kernel};
use super::routine::Wave;
use super::strips::{published_bytes, top_exponent};
use super::team::{Block, Fit, MAX_TEAM, Team};
use crate::Shape;
use crate::routine::recipe::{Fill, Part};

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
        let (strips, chunks) = (columns.div_ceil(WIDTH), rows.div_ceil(chunk_rows(1024, rows)));
        let each = match team {
            Some(_) => published_bytes(rows, reflectors.div_ceil(WIDTH)),
            None => (strips + 1) * chunks * WIDTH * WIDTH * wave.real.bytes(),
        };
        let in_grid = caps.limits.grid[0] as usize / MAX_TEAM / strips.max(reflectors.div_ceil(WIDTH));
        let whole = wave.matrices.clone();
        for piece in pieces(whole.clone(), (wave.budget / each).min(team.map_or(usize::MAX, |_| in_grid))) {
            wave.matrices = piece;
            match team {
                Some(team) => self.on_tensor_cores(wave, team, each),
                None => self.by_panels(wave, each),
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

    fn by_panels(&self, wave: &mut Wave<'_>, each: usize) {
        let (Shape { rows, columns, .. }, reflectors) = (self.c.shape, self.tau.shape.columns);
        let shape = Shape::new(wave.matrices.len(), rows, reflectors);
        let grid = Grid { shape, strides: wave.strides(self.h), chunk_rows: chunk_rows(1024, rows) };
        let regions =
            [wave.region(self.h), wave.region(self.tau), wave.spare(shape.batch * each), wave.region(self.c)];
        let mut panels: Vec<_> = pieces(0..reflectors, WIDTH).collect();
        if !self.transposed {
            panels.reverse();
        }
        for panel in panels {
            // The identity's columns before a panel are still zero from its first row down.
            let first = if self.identity { panel.start } else { 0 };
            for stage in (0..2).filter(|_| first < columns) {
                let own = [first, columns, if self.transposed { 1 } else { 2 }, reflectors];
                let own = [&[panel.start, panel.len(), stage][..], &wave.strides(self.c), &own].concat();
                let (kernel, strips) =
                    (update_kernel(wave.caps, wave.real), (columns - first).div_ceil(WIDTH) + 1);
                grid.launch(wave.plan, wave.caps, kernel, [panel.start, strips], &regions, &own);
            }
        }
    }
}
