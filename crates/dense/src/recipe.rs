//! An operation as a list of steps on one matrix's arrays.

use gpu_core::{Capabilities, ElementType, Result, Scratch};
use kernwright_tuning::Origin;

use crate::host::memory::Memory;
use crate::part::Part;
use crate::wave::Wave;
use crate::{Array, Matrices, Shape, Strides};

/// The usual [`Recipe::budget`], in bytes.
const BUDGET: u64 = 1 << 30;
/// A temporary with at least this many rows has its columns padded on a device, so that each is aligned.
const LEAST_PADDED_ROWS: usize = 64;

/// One thing to do to each matrix of a batch.
pub trait Step: Send + Sync {
    /// What it only reads.
    fn reads(&self) -> Vec<Part>;

    /// What it writes, and may read too. On a device, steps run side by side unless one writes what another uses.
    fn writes(&self) -> Vec<Part>;

    /// Adds its launches for the matrices of `wave`.
    fn plan(&self, wave: &mut Wave<'_>) -> Result<()>;

    /// Does it to one matrix. A step that recipes have only for a device need not say how.
    fn run(&self, _memory: &mut Memory) -> Result<()> {
        unreachable!("the host's recipes have no such step")
    }
}

/// How a step is run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner {
    pub(crate) once: bool,
    pub(crate) urgent: bool,
}

/// A recipe's arrays and steps.
pub struct Recipe {
    /// The inputs, the outputs, and then the temporaries.
    pub(crate) arrays: Vec<Array>,
    pub(crate) inputs: usize,
    pub(crate) operands: usize,
    pub(crate) steps: Vec<(Box<dyn Step>, Manner)>,
    manner: Manner,
    /// The device that it is for, unless it is for the host.
    pub caps: Option<Capabilities>,
    /// The matrices that it is written for. It serves fewer with the same kernels.
    pub batch: usize,
    /// The matrices that are taken to share the device, when work is cut into blocks. That changes the last bits of a
    /// result, so it need not be `batch`.
    pub sharing: usize,
    /// The most scratch for a wave's temporaries, and again for a step's own, unless one matrix needs more.
    pub budget: u64,
    /// The most matrices in a wave, however small they are.
    pub most_at_once: usize,
    /// Whether its wide products take tcgen05. That is unproven, so only a tuner's candidate may set this.
    pub on_tcgen05: bool,
    /// The type that it works in, or that of each part if that is complex.
    pub real: ElementType,
    /// The name of the candidate that it runs and why it is that one, if there was a choice.
    pub choice: Option<(String, Origin)>,
}

impl Recipe {
    /// One with no steps yet, for a device with `caps` or else for the host, where every array is column-major.
    pub fn new(inputs: &[Array], outputs: &[Array], caps: Option<&Capabilities>) -> Self {
        let mut arrays = [inputs, outputs].concat();
        if caps.is_none() {
            arrays.iter_mut().for_each(|array| array.strides = Strides::column_major(array.shape));
        }
        Self {
            inputs: inputs.len(),
            operands: arrays.len(),
            arrays,
            steps: Vec::new(),
            manner: Manner::default(),
            sharing: outputs[0].shape.batch.max(1),
            budget: BUDGET,
            most_at_once: usize::MAX,
            on_tcgen05: false,
            caps: caps.cloned(),
            batch: outputs[0].shape.batch,
            real: outputs[0].element.real(),
            choice: None,
        }
    }

    /// The inputs, and then the outputs.
    pub fn operands(&self) -> Vec<Part> {
        (0..self.operands).map(|index| Part::whole(index, &self.arrays[index])).collect()
    }

    /// A new column-major array, of unspecified content.
    pub fn temporary(&mut self, rows: usize, columns: usize) -> Part {
        self.temporary_of(self.real, rows, columns)
    }

    /// The same, of another type.
    pub fn temporary_of(&mut self, element: ElementType, rows: usize, columns: usize) -> Part {
        let is_padded = self.caps.is_some() && rows >= LEAST_PADDED_ROWS;
        let column = if is_padded {
            rows.next_multiple_of(Scratch::ALIGNMENT as usize / element.bytes())
        } else {
            rows
        };
        let strides = Strides {
            matrix: if self.manner.once { 0 } else { column.saturating_mul(columns) },
            row: 1,
            column,
        };
        let array = Array::new("scratch", Matrices { shape: Shape::new(1, rows, columns), strides }, element);
        self.arrays.push(array);
        Part::whole(self.arrays.len() - 1, &array)
    }

    /// Appends a step.
    pub fn add(&mut self, step: impl Step + 'static) {
        self.steps.push((Box::new(step), self.manner));
    }

    /// The steps that `write` adds run once for the whole batch, and the temporaries that it makes are shared by all
    /// matrices. Those steps must read only what is shared, and write only such temporaries.
    pub fn once<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let before = (self.manner.once, self.batch, self.sharing);
        (self.manner.once, self.batch, self.sharing) = (true, self.batch.min(1), 1);
        let written = write(self);
        (self.manner.once, self.batch, self.sharing) = before;
        written
    }

    /// The launches of the steps that `write` adds go before others that are ready.
    pub fn urgently<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.manner.urgent, true);
        let written = write(self);
        self.manner.urgent = before;
        written
    }
}
