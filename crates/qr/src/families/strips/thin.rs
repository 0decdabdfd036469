//! The family for matrices of a few columns that are too tall for a cluster. It mirrors kernels-cuda/src/qr/thin.cu.
//!
//! A strip takes as many registers, and its tail as much time, for one column as for 32.

use std::fmt;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{ArtifactFormat, Capabilities, Plan, Region, Result};
use kernwright_kernels_cuda::source;
use kernwright_tuning::Family;

use super::schedule::{FEWEST_TEAM_GRAM_COLUMNS, top_exponent};
use super::team::{LETTER_BYTES, clear_mail};
use super::{exceeds_registers, spread_tiles};
use crate::families::planner::{Operands, Planner, Request};
use crate::{Shape, Strides};

const WARPS: usize = 16;
const THREADS: usize = 32 * WARPS;
const SHARED_BYTES: usize = 2 << 10;
/// Each column takes another round, so a strip's Gram matrix is faster for more.
const MOST_COLUMNS: usize = 7;
/// A cluster is faster while its warps have only so many more tiles than there are columns.
const SPARE_TILES: usize = 2;
/// What a thread has the registers to hold.
const MOST_HELD_ENTRIES: usize = 48;
const MOST_HELD_ROWS: usize = 8;
/// So that no sum has more than about a thousand roundings.
const MOST_THREAD_ROWS: usize = 1024;

gpu_core::arguments! {
    struct ThinArguments {
        a: Region as { cuda: "const float" },
        h: Region as { cuda: "float" },
        tau: Region as { cuda: "float" },
        mail: Region as { cuda: "char" },
        batch: usize,
        m: usize,
        a_strides: Strides,
        h_strides: Strides,
        /// Columns are scaled to magnitudes below 2 to this power.
        top_exponent: usize,
    }
}

gpu_core::kernel! {
    struct ThinKernel {
        warps: usize = WARPS,
        columns: usize = MOST_COLUMNS,
        held_rows: usize = held_rows(MOST_COLUMNS),
        shared_bytes: usize = SHARED_BYTES,
    }
    entry: "qr_thin",
    sources: [source("qr/thin.cu")],
    arguments: ThinArguments,
}

const fn held_rows(columns: usize) -> usize {
    if MOST_HELD_ROWS * columns <= MOST_HELD_ENTRIES { MOST_HELD_ROWS } else { MOST_HELD_ENTRIES / columns }
}

pub(crate) struct Thin {
    /// Whether its threads hold all the rows that they can, so that more matrices run at once.
    dense: bool,
}

impl Thin {
    const SPARSE: Self = Self { dense: false };
    const DENSE: Self = Self { dense: true };

    /// Whether it is the one for this batch: dense only if sparse teams could not all run at once.
    fn suits_batch(&self, shape: Shape, caps: &Capabilities) -> bool {
        self.dense == (shape.batch > caps.multiprocessors as usize / Self::SPARSE.team_size(shape, caps))
    }

    /// The blocks of a team. They decide the order of its sums, and so must not depend on the batch.
    fn team_size(&self, Shape { rows, columns, .. }: Shape, caps: &Capabilities) -> usize {
        let thread_rows = if self.dense { held_rows(columns) } else { 1 };
        rows.div_ceil(THREADS * thread_rows).min(caps.multiprocessors as usize)
    }
}

impl fmt::Display for Thin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.dense { "thin-dense" } else { "thin" })
    }
}

impl Family<Request> for Thin {
    fn candidates() -> Vec<Self> {
        vec![Self::SPARSE, Self::DENSE]
    }

    fn kernels() -> Vec<&'static Declaration> {
        vec![ThinKernel::DECLARATION]
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        let Shape { rows, columns, .. } = request.problem.shape;
        caps.accepts(ArtifactFormat::CudaSource)
            && caps.features.cooperative_launch
            && request.is_f32()
            && (1..=MOST_COLUMNS).contains(&columns)
            && (columns..=caps.multiprocessors as usize * THREADS * MOST_THREAD_ROWS).contains(&rows)
    }

    /// Once a dense team takes the whole device too, the two make the same plan, and only one is.
    fn is_worth_trying(&self, request: &Request, caps: &Capabilities) -> bool {
        let shape = request.problem.shape;
        let differ = Self::SPARSE.team_size(shape, caps) != Self::DENSE.team_size(shape, caps);
        shape.rows > THREADS && (differ || self.suits_batch(shape, caps))
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        let shape @ Shape { rows, columns, .. } = request.problem.shape;
        let beats_cluster = spread_tiles(rows, caps).is_none_or(|tiles| tiles > columns + SPARE_TILES);
        let beats_strips =
            exceeds_registers(rows, caps) || (beats_cluster && columns <= FEWEST_TEAM_GRAM_COLUMNS);
        beats_strips && self.suits_batch(shape, caps)
    }

    fn plan(&self, Request { problem, .. }: &Request, caps: &Capabilities) -> Result<Plan> {
        let mut planner = Planner::new(problem, caps);
        let Operands { shape, a, h, tau, a_strides, h_strides } = planner.operands(&(0..problem.shape.batch));
        let Shape { batch, rows: m, columns } = shape;
        let (size, held_rows) = (self.team_size(shape, caps), held_rows(columns));
        let teams = batch.min(caps.multiprocessors as usize / size);
        let (plan, top_exponent) = (&mut planner.plan, top_exponent(m));
        let mail = planner.scratch.take(plan, teams * 2 * size * columns * LETTER_BYTES);
        clear_mail(plan, caps, mail);
        let kernel = ThinKernel { warps: WARPS, columns, held_rows, shared_bytes: SHARED_BYTES };
        let arguments = ThinArguments { a, h, tau, mail, batch, m, a_strides, h_strides, top_exponent };
        let launch = plan.call(kernel.on(caps), arguments, [size, teams, 1], THREADS).shared(SHARED_BYTES);
        (launch.cooperative, launch.team, launch.dependent) =
            (true, size as u32, caps.features.dependent_launch);
        Ok(planner.plan)
    }
}

#[cfg(test)]
mod tests {
    use crate::{Accuracy, Problem, candidates};

    #[test]
    fn both_are_offered_only_while_their_teams_differ() {
        let offered = |shape: [usize; 3]| -> Vec<String> {
            let all = candidates(&Problem::new(shape), Accuracy::Full, &gpu_core::profiles::h100());
            all.iter().map(ToString::to_string).filter(|name| name.starts_with("thin")).collect()
        };
        assert_eq!(offered([1, 200_000, 4]), ["thin", "thin-dense"]);
        assert_eq!(offered([2, 200_000, 4]), ["thin-dense", "thin"]);
        assert_eq!(offered([1, 1_000_000, 4]), ["thin"]);
        assert_eq!(offered([2, 1_000_000, 4]), ["thin-dense"]);
    }
}
