//! Right-looking QR in two levels of blocks, for any height and either type, with all its products on tensor cores.
//!
//! A panel of 32 columns is factored over the whole device, and applied to the rest of its block. The block is then
//! applied to the next block, and to the columns after that while the next block is being factored: a look-ahead of one.

mod panel;
pub(crate) mod reflector;
mod t_factor;
pub(crate) mod tcgen05;

use std::fmt;
use std::ops::Range;

use gpu_core::declare::{Declaration, Specialise};
use gpu_core::{Capabilities, Plan, Result, pieces};
use kernwright_dense::algorithm::{self, Fill, Marking, Norm, Part, Recipe};
use kernwright_dense::kernels::has_tensor_cores;
use kernwright_tuning::Family;

use self::panel::{GramPanel, GramPanelKernel, PROGRESS_VALUES, Tasks};
use self::reflector::{BlockReflector, Workspace, block_size};
use self::t_factor::DiagonalKernel;
use super::planner::{Request, WIDTH, scratch_budget};
use crate::Shape;

/// The numbers of matrices that a candidate may take to share the device.
const SHARING: [usize; 4] = [1, 4, 16, 128];
/// Shorter matrices are faster with a panel in one block's registers. Their rows can also fall in size so steeply
/// within a block reflector that its T costs them digits.
const LEAST_ROWS: usize = 192;
/// A line of L2, in f32.
const ALIGNED_ROWS: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Blocked {
    sharing: usize,
}

impl Blocked {
    fn nearest(batch: usize) -> Self {
        Self { sharing: SHARING.into_iter().rfind(|&sharing| sharing < 2 * batch).unwrap_or(1) }
    }

    fn plan_with(
        self,
        Request { problem, .. }: &Request,
        caps: &Capabilities,
        on_tcgen05: bool,
    ) -> Result<Plan> {
        let a: Vec<_> = problem.output.map(|_| problem.a()).into_iter().collect();
        let mut recipe = Recipe::new(&a, &[problem.h(), problem.tau()], Some(caps));
        (recipe.sharing, recipe.budget) = (self.sharing, scratch_budget(problem) as u64);
        recipe.on_tcgen05 = on_tcgen05;
        let operands = recipe.operands();
        let (a, &[.., h, tau]) = (operands[0], &operands[..]) else { unreachable!("it has two outputs") };
        let peaks = recipe.temporary(1, h.width);
        recipe.norms(a, peaks, Norm::Peak);
        // Products load a third faster from columns that start at whole vectors.
        let aligned =
            is_worth_aligning(h).then(|| recipe.temporary(h.height.next_multiple_of(ALIGNED_ROWS), h.width));
        let work = aligned.map_or(h, |aligned| aligned.rows(0..h.height));
        recipe.copy(a, work, Fill::marked(Marking::Guard, peaks));
        factor(&mut recipe, caps, work, tau);
        let rows = 0..if aligned.is_some() { h.height } else { tau.width };
        recipe.copy(work.rows(rows.clone()), h.rows(rows), Fill::marked(Marking::UnguardUpper, peaks));
        algorithm::plan(&recipe, caps, problem.shape.batch)
    }
}

impl fmt::Display for Blocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "blocked-{}", self.sharing)
    }
}

impl Family<Request> for Blocked {
    fn candidates() -> Vec<Self> {
        SHARING.map(|sharing| Self { sharing }).into()
    }

    fn kernels() -> Vec<&'static Declaration> {
        [&[GramPanelKernel::DECLARATION, DiagonalKernel::DECLARATION], algorithm::KERNELS].concat()
    }

    fn fits(&self, request: &Request, caps: &Capabilities) -> bool {
        has_tensor_cores(caps) && request.problem.shape.rows >= LEAST_ROWS
    }

    fn is_first_guess(&self, request: &Request, caps: &Capabilities) -> bool {
        self.is_worth_trying(request, caps)
    }

    fn is_worth_trying(&self, request: &Request, _: &Capabilities) -> bool {
        *self == Self::nearest(request.problem.shape.batch.max(1))
    }

    fn plan(&self, request: &Request, caps: &Capabilities) -> Result<Plan> {
        self.plan_with(request, caps, false)
    }
}

/// Whether `h` is better factored in a copy. It must be tall enough for that and the other scratch to fit the bound.
fn is_worth_aligning(h: Part) -> bool {
    const VECTOR_BYTES: usize = 16;
    const LEAST_COLUMNS: usize = 4 * WIDTH;
    const LEAST_BLOCKS_DOWN: usize = 32;
    h.strides.row == 1
        && !(h.strides.column * h.element.bytes()).is_multiple_of(VECTOR_BYTES)
        && h.width >= LEAST_COLUMNS
        && h.height >= LEAST_BLOCKS_DOWN * block_size(h.height, h.width.min(h.height))
}

fn factor(recipe: &mut Recipe, caps: &Capabilities, h: Part, tau: Part) {
    let (Shape { rows, columns, .. }, count) = (h.shape(1), tau.width);
    let (size, partials) = (block_size(rows, count), rows * columns / 8);
    let (work, t) = (Workspace::new(recipe, size, columns, partials), recipe.temporary(size, count));
    // Each of these is in use beside the others.
    let [room_for_t, room_ahead] = [(); 2].map(|()| recipe.room_for_partials(partials));
    let (panel_t, tasks) =
        (recipe.temporary(WIDTH, WIDTH), Tasks::new(recipe, caps.multiprocessors as usize, rows));
    let progress = recipe.temporary(PROGRESS_VALUES, count.div_ceil(WIDTH));
    recipe.fill(progress, Fill::default());

    let update = |recipe: &mut Recipe, by: BlockReflector, own: Range<usize>, work: Workspace| {
        by.apply(recipe, h.columns(own.clone()), true, work.columns(own));
    };
    for block in pieces(0..count, size) {
        let next = block.end..columns.min(block.end + size);
        let whole = recipe.urgently(|recipe| {
            for own in pieces(block.clone(), WIDTH) {
                let (rest, index) = (own.end..block.end, own.start / WIDTH);
                recipe.add(GramPanel {
                    h: h.rows(own.start..rows).columns(own.clone()),
                    tau: tau.columns(own.clone()),
                    t: (!rest.is_empty()).then_some(panel_t),
                    progress: progress.columns(index..index + 1),
                    tasks,
                });
                let t = panel_t.rows(0..own.len()).columns(0..own.len());
                update(recipe, BlockReflector::with_t(h, own, t), rest, work.with_room(room_ahead));
            }
            let t = t.rows(0..block.len()).columns(block.clone());
            let whole =
                (!next.is_empty()).then(|| BlockReflector::new(recipe, h, tau, block, t, room_for_t))?;
            update(recipe, whole, next.clone(), work.with_room(room_ahead));
            Some(whole)
        });
        if let Some(whole) = whole {
            update(recipe, whole, next.end..columns, work);
        }
    }
}
