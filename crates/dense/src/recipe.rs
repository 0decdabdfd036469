//! An operation as a list of steps on one matrix's arrays.

use gpu_core::{Capabilities, ElementType, Result, Scratch};
use kernwright_tuning::Origin;

use crate::host::memory::Memory;
use crate::part::Part;
use crate::wave::Wave;
use crate::{Array, Matrices, Shape, Strides};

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

/// A recipe's arrays and steps.
pub struct Recipe {
    /// The inputs, the outputs, and then the temporaries.
    pub(crate) arrays: Vec<Array>,
    pub(crate) inputs: usize,
    pub(crate) operands: usize,
    pub(crate) steps: Vec<Box<dyn Step>>,
    /// The device that it is for, unless it is for the host.
    pub caps: Option<Capabilities>,
    /// The matrices that it is written for. It serves fewer with the same kernels.
    pub batch: usize,
    /// The type that it works in.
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
            caps: caps.cloned(),
            batch: outputs[0].shape.batch,
            real: outputs[0].element,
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
        let strides = Strides { matrix: column.saturating_mul(columns), row: 1, column };
        let array = Array::new("scratch", Matrices { shape: Shape::new(1, rows, columns), strides }, element);
        self.arrays.push(array);
        Part::whole(self.arrays.len() - 1, &array)
    }

    /// Appends a step.
    pub fn add(&mut self, step: impl Step + 'static) {
        self.steps.push(Box::new(step));
    }
}
