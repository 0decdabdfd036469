//! A panel of the reduction to tridiagonal form, in two launches for each reflector.

use gpu_core::declare::Specialise;
use gpu_core::{Region, Result};
use kernwright_dense::Strides;
use kernwright_dense::algorithm::{Part, Step, Wave};
use kernwright_dense::kernels::{cuda, dynamic_shared, wgsl};

use super::Reduced;

// These mirror kernels-cuda/src/eigh/exchange.cuh, and count the values in the fields of `SymvShared` and `ReflectShared`.
pub(super) const PANEL: usize = 32;
const TILE: usize = 64;
const RECORD: usize = 2 * PANEL + 1;
const SYMV_THREADS: usize = 2 * TILE;
const SYMV_SHARED: usize = (8 + 17 + 2 + 1) * TILE + 8;
const REFLECT_THREADS: usize = 4 * TILE;
const REFLECT_SHARED: usize = (16 + 1 + 3 * 4 + 3) * TILE;

gpu_core::arguments! {
    /// Where the parts of a matrix's exchange start. Its two columns come first.
    #[derive(Clone, Copy)]
    pub(super) struct ExchangeLayout {
        /// The blocks of rows.
        blocks: usize,
        products: usize,
        records: usize,
        forms: usize,
        /// From one matrix's to the next.
        stride: usize,
    }
}

impl ExchangeLayout {
    pub(super) fn new(n: usize) -> Self {
        let blocks = n.div_ceil(TILE);
        let products = 2 * blocks * TILE;
        let records = products + blocks * blocks * TILE;
        let forms = records + 2 * blocks * RECORD;
        Self { blocks, products, records, forms, stride: (forms + tiles(blocks)).next_multiple_of(TILE) }
    }

    pub(super) fn rows(self) -> usize {
        self.blocks * TILE
    }
}

/// Those of a triangle with so many on a `side`.
fn tiles(side: usize) -> usize {
    side * (side + 1) / 2
}

gpu_core::arguments! {
    pub(super) struct SymvArguments {
        work: Region as { cuda: "const real", wgsl: "real" },
        exchange: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        n: usize,
        pivot: usize,
        work_strides: Strides,
        layout: ExchangeLayout,
    }
}

gpu_core::kernel! {
    pub(super) struct SymvKernel {
        double: bool = false,
        shared_bytes: usize = 4 * SYMV_SHARED,
    }
    entry: "eigh_symv",
    sources: [cuda("eigh/symv.cu"), wgsl("eigh/symv.wgsl")],
    arguments: SymvArguments,
}

gpu_core::arguments! {
    pub(super) struct ReflectArguments {
        work: Region as { cuda: "real", wgsl: "real" },
        /// V, W and V again, column-major.
        panel: Region as { cuda: "real", wgsl: "real" },
        exchange: Region as { cuda: "real", wgsl: "real" },
        tau: Region as { cuda: "real", wgsl: "real" },
        tridiagonal: Region as { cuda: "real", wgsl: "real" },
        batch: usize,
        n: usize,
        pivot: usize,
        work_strides: Strides,
        layout: ExchangeLayout,
    }
}

gpu_core::kernel! {
    pub(super) struct ReflectKernel {
        double: bool = false,
        shared_bytes: usize = 4 * REFLECT_SHARED,
    }
    entry: "eigh_reflect",
    sources: [cuda("eigh/reflect.cu"), wgsl("eigh/reflect.wgsl")],
    arguments: ReflectArguments,
}

/// Makes [`PANEL`] reflectors, and the V and W for which what is left becomes A - V W^T - W V^T.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub(super) reduced: Reduced,
    pub(super) panel: Part,
    pub(super) exchange: Part,
    pub(super) first_pivot: usize,
}

impl Step for Panel {
    fn reads(&self) -> Vec<Part> {
        Vec::new()
    }

    fn writes(&self) -> Vec<Part> {
        vec![self.reduced.work, self.reduced.tau, self.reduced.tridiagonal, self.panel, self.exchange]
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Reduced { work, tau, tridiagonal }, caps, double) = (self.reduced, wave.caps, wave.is_double());
        let (batch, n, work_strides) = (wave.matrices.len(), work.width, wave.strides(work));
        let [work, panel, exchange, tau, tridiagonal] =
            [work, self.panel, self.exchange, tau, tridiagonal].map(|part| wave.region(part));
        let symv = SymvKernel { double, shared_bytes: SYMV_SHARED * wave.real.bytes() };
        let reflect = ReflectKernel { double, shared_bytes: REFLECT_SHARED * wave.real.bytes() };
        let (layout, may_overlap) = (ExchangeLayout::new(n), caps.features.dependent_launch);
        for pivot in self.first_pivot..self.first_pivot + PANEL {
            let side = layout.blocks - pivot / TILE;
            if pivot > 0 {
                let arguments = SymvArguments { work, exchange, batch, n, pivot, work_strides, layout };
                (wave.plan.call(
                    symv.on(caps),
                    arguments,
                    caps.folded_grid(batch * tiles(side)),
                    SYMV_THREADS,
                ))
                .shared(dynamic_shared(caps, symv.shared_bytes))
                .dependent = may_overlap && pivot > self.first_pivot;
            }
            let arguments = ReflectArguments {
                work,
                panel,
                exchange,
                tau,
                tridiagonal,
                batch,
                n,
                pivot,
                work_strides,
                layout,
            };
            (wave.plan.call(reflect.on(caps), arguments, caps.folded_grid(batch * side), REFLECT_THREADS))
                .shared(dynamic_shared(caps, reflect.shared_bytes))
                .dependent = may_overlap && pivot > 0;
        }
        Ok(())
    }
}
