//! The product of two matrices.

use gpu_core::Result;
use gpu_core::declare::Specialise;
use ndarray::{Array2, ShapeBuilder};

use super::product_kernels::{Form, Operand, ProductArguments, ReduceArguments, ReduceKernel};
use super::product_tiles::{Engine, Tile, choose, multiprocessors};
use crate::Strides;
use crate::host::{Memory, each_entry};
use crate::kernels::dynamic_shared;
use crate::part::Part;
use crate::recipe::{Recipe, Step};
use crate::wave::Wave;

const REDUCE_THREADS: usize = 256;
/// The splits that a thread adds up, until an entry has the most threads that it may.
const SPLITS_EACH: usize = 8;
const MOST_LANES: usize = 32;
/// The longest sum whose loops stay well short of lavapipe's limit.
const SOFTWARE_DEPTH: usize = 1 << 17;
/// Two large tiles on a multiprocessor.
const PARTIALS_EACH_MULTIPROCESSOR: usize = 2 * 128 * 128;

/// A part as the operand of a product or a solve.
#[derive(Clone, Copy, Debug)]
pub struct Masked {
    /// Where it is stored.
    pub part: Part,
    /// Which of its entries count.
    pub form: Form,
    /// Whether its diagonal is taken to be 1, whatever it holds.
    pub unit: bool,
}

impl From<Part> for Masked {
    fn from(part: Part) -> Self {
        Self { part, form: Form::General, unit: false }
    }
}

impl Masked {
    /// The upper triangle of `part`.
    pub fn upper(part: Part) -> Self {
        Self { part, form: Form::Upper, unit: false }
    }

    /// What lies below the diagonal of `part`, with ones on it.
    pub fn unit_lower(part: Part) -> Self {
        Self { part, form: Form::Lower, unit: true }
    }

    /// Its transpose.
    #[must_use]
    pub fn transposed(self) -> Self {
        let form = match self.form {
            Form::General => Form::General,
            Form::Lower => Form::Upper,
            Form::Upper => Form::Lower,
        };
        Self { part: self.part.transposed(), form, ..self }
    }

    fn is_k_major(self) -> bool {
        let Part { height, width, strides, .. } = self.part;
        height == 1 || (width > 1 && strides.column < strides.row)
    }

    fn on_host(self, memory: &Memory) -> Result<Array2<f64>> {
        let Self { part, form, unit } = self;
        let mut columns = memory.copy_of(part)?;
        each_entry(part, |i, j| match form {
            Form::Lower if i < j => columns[i + j * part.height] = 0.0,
            Form::Upper if i > j => columns[i + j * part.height] = 0.0,
            _ if unit && i == j => columns[i + j * part.height] = 1.0,
            _ => {}
        });
        Ok(Array2::from_shape_vec((part.height, part.width).f(), columns).expect("the columns are whole"))
    }
}

/// What a product does to C.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    /// C = A B.
    Assign,
    /// C = -A B.
    AssignNegated,
    /// C -= A B.
    Subtract,
}

#[derive(Clone, Copy)]
struct Product {
    c: Part,
    update: Update,
    a: Masked,
    b: Masked,
    /// The host has none.
    tile: Option<Tile>,
    split_depth: usize,
    /// Where the partial products go, if K is split.
    partials: Option<Part>,
}

impl Recipe {
    /// Room for the partial products of a long K, with at most `most` entries for each matrix. Products that share it
    /// run in turn.
    pub fn room_for_partials(&mut self, most: usize) -> Part {
        let useful = self
            .caps
            .as_ref()
            .map_or(0, |caps| multiprocessors(caps) * PARTIALS_EACH_MULTIPROCESSOR / self.sharing);
        self.temporary(1, useful.min(most))
    }

    /// Updates `c` by the product of `a` and `b`, with which it shares no entry. With `room`, K may be split.
    pub fn multiply(
        &mut self,
        c: Part,
        update: Update,
        a: impl Into<Masked>,
        b: impl Into<Masked>,
        room: Option<Part>,
    ) {
        let (a, b) = (a.into(), b.into());
        let (m, n, k) = (c.height, c.width, a.part.width);
        debug_assert_eq!((a.part.height, b.part.height, b.part.width), (m, k, n));
        if k == 0 && update != Update::Subtract {
            self.fill(c, Default::default());
        } else if k > 0 && !c.is_empty() {
            let entries = room.map_or(0, |room| room.width);
            let chosen = self.caps.as_ref().map(|caps| choose([m, n, k], entries, self, caps));
            // On tcgen05 neighbouring lanes have neighbouring rows, which should be neighbours in memory too.
            let is_across = chosen.is_some_and(|(tile, _)| tile.engine == Engine::Tcgen05)
                && c.strides.column < c.strides.row;
            let (c, a, b) =
                if is_across { (c.transposed(), b.transposed(), a.transposed()) } else { (c, a, b) };
            let split_depth = chosen.map_or(k, |(_, depth)| depth);
            let partials = room.filter(|_| split_depth < k);
            self.add(Product { c, update, a, b, tile: chosen.map(|(tile, _)| tile), split_depth, partials });
        }
    }
}

impl Step for Product {
    fn reads(&self) -> Vec<Part> {
        vec![self.a.part, self.b.part]
    }

    fn writes(&self) -> Vec<Part> {
        [self.c].into_iter().chain(self.partials).collect()
    }

    fn plan(&self, wave: &mut Wave<'_>) -> Result<()> {
        let (Self { c, update, a, b, tile, split_depth, partials }, caps) = (*self, wave.caps);
        let tile = tile.expect("a recipe for a device has chosen one");
        caps.expect_short_loops(split_depth, SOFTWARE_DEPTH)?;
        // Matrices that share A are one product, with their columns side by side.
        let folded = if b.form == Form::General { wave.folding(a.part, &[b.part, c]) } else { 1 };
        let (batch, m, n, k) = (wave.matrices.len() / folded, c.height, c.width * folded, a.part.width);
        let strides =
            |part: Part| part.strides.normalised(crate::Shape::new(batch, part.height, part.width * folded));
        let (Strides { matrix, row, column }, c_strides) = (strides(b.part), strides(c));
        let (splits, adds, negates) =
            (k.div_ceil(split_depth), update == Update::Subtract, update != Update::Assign);
        let partials = partials.map(|partials| wave.region(partials));
        let (b, jobs) = (b.transposed(), batch * splits * m.div_ceil(tile.side) * n.div_ceil(tile.side));
        let arguments = ProductArguments {
            a: wave.region(a.part),
            b: wave.region(b.part),
            c: partials.unwrap_or(wave.region(c)),
            m,
            n,
            k,
            left: Operand { strides: wave.strides(a.part), form: a.form, unit: a.unit },
            right: Operand {
                strides: Strides { matrix, row: column, column: row },
                form: b.form,
                unit: b.unit,
            },
            c_strides: if splits > 1 {
                Strides { matrix: splits * m * n, row: 1, column: m }
            } else {
                c_strides
            },
            splits,
            split_depth,
            split_stride: if splits > 1 { m * n } else { 0 },
            adds: adds && splits == 1,
            negates: negates && splits == 1,
            jobs,
        };
        tile.launch(wave, [a, b].map(Masked::is_k_major), arguments);
        if let Some(partials) = partials {
            let lanes = splits.div_ceil(SPLITS_EACH).next_power_of_two().min(MOST_LANES);
            let (c, lane_bits) = (wave.region(c), lanes.ilog2());
            let arguments =
                ReduceArguments { partials, c, batch, m, n, c_strides, splits, lane_bits, adds, negates };
            let kernel = ReduceKernel { double: wave.is_double() }.on(caps);
            let grid = caps.folded_grid((batch * m * n).div_ceil(REDUCE_THREADS / lanes));
            (wave.plan.call(kernel, arguments, grid, REDUCE_THREADS))
                .shared(dynamic_shared(caps, REDUCE_THREADS * wave.real.bytes()));
        }
        Ok(())
    }

    fn run(&self, memory: &mut Memory) -> Result<()> {
        let Self { c, update, a, b, .. } = *self;
        let product = a.on_host(memory)?.dot(&b.on_host(memory)?);
        each_entry(c, |i, j| {
            let entry = &mut memory[c][c.at(i, j)];
            *entry = match update {
                Update::Assign => product[(i, j)],
                Update::AssignNegated => -product[(i, j)],
                Update::Subtract => *entry - product[(i, j)],
            };
        });
        Ok(())
    }
}
