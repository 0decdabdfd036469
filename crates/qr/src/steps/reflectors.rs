//! The Q of a finished factorisation, as steps that apply or form it.

use gpu_core::pieces;
use kernwright_dense::algorithm::{Part, Recipe};
use kernwright_dense::kernels::has_tensor_cores;

use super::apply::MOST_TINY;
use crate::families::blocked::reflector::{BlockReflector, Workspace, block_size};
use crate::families::strips::reflect::{self, Reflection};

/// The reflectors below the diagonal of an H.
pub struct Reflectors {
    h: Part,
    tau: Part,
    by_strips: bool,
    keeps_rows: bool,
    /// The same as block reflectors, where products apply them: on tensor cores, if they are too tall for strips or f64.
    blocks: Vec<BlockReflector>,
}

impl Reflectors {
    /// The first reflectors of `h`, as many as `tau` has.
    pub fn new(recipe: &mut Recipe, h: Part, tau: Part) -> Self {
        let (rows, count, mut blocks) = (h.height, tau.width, Vec::new());
        let cores = recipe.caps.as_ref().filter(|caps| has_tensor_cores(caps) && rows * count > MOST_TINY);
        let by_strips = cores.is_some_and(|caps| reflect::suits(h, recipe.sharing, caps));
        if cores.is_some() && !by_strips {
            let size = block_size(rows, count);
            let (t, room) = (recipe.temporary(size, count), recipe.room_for_partials(rows * count / 4));
            for own in pieces(0..count, size) {
                blocks.push(BlockReflector::new(
                    recipe,
                    h,
                    tau,
                    own.clone(),
                    t.rows(0..own.len()).columns(own),
                    room,
                ));
            }
        }
        Self { h, tau, by_strips, keeps_rows: true, blocks }
    }

    /// For orthogonal reflectors, where errors need only be small beside each column of C. Where C has small rows, as
    /// eigenvectors do, that is several times as fast.
    #[must_use]
    pub fn by_columns(self) -> Self {
        Self { keeps_rows: false, ..self }
    }

    /// What [`apply`](Self::apply) needs for a C of so many columns.
    pub(crate) fn workspace(&self, recipe: &mut Recipe, columns: usize) -> Option<Workspace> {
        let size = self.blocks.first()?.t.width;
        Some(Workspace::new(recipe, size, columns, self.h.height * columns.max(size) / 4))
    }

    /// C becomes Q C, or Q^T C.
    pub(crate) fn apply(&self, recipe: &mut Recipe, c: Part, transposed: bool, work: Option<Workspace>) {
        let Some(work) = work else { return self.add_one_step(recipe, c, transposed, false) };
        let mut blocks: Vec<_> = self.blocks.iter().collect();
        if !transposed {
            blocks.reverse();
        }
        blocks.into_iter().for_each(|block| block.apply(recipe, c, transposed, work));
    }

    /// The same, with a workspace of its own.
    pub fn apply_once(&self, recipe: &mut Recipe, c: Part, transposed: bool) {
        let work = self.workspace(recipe, c.width);
        self.apply(recipe, c, transposed, work);
    }

    /// Makes `q` the first columns of Q, which must be no fewer than the reflectors.
    pub(crate) fn form(&self, recipe: &mut Recipe, q: Part) {
        if !self.by_strips {
            recipe.identity(q);
        }
        let Some(work) = self.workspace(recipe, q.width) else {
            return self.add_one_step(recipe, q, false, true);
        };
        self.blocks.iter().rev().for_each(|block| block.grow_q(recipe, q, work));
    }

    fn add_one_step(&self, recipe: &mut Recipe, c: Part, transposed: bool, identity: bool) {
        if !self.tau.is_empty() && !c.is_empty() {
            recipe.add(Reflection {
                h: self.h,
                tau: self.tau,
                c,
                transposed,
                identity,
                keeps_rows: self.keeps_rows,
                sharing: recipe.sharing,
            });
        }
    }
}
