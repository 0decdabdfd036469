//! The f32 scales that lie beside NVFP4 weights: those of the tensor, and that of its input.

use std::ops::Range;

use crate::slice::runs;
use crate::{Entry, Result, TensorFile, memory};

/// What a writer calls such a scale.
struct Ending {
    text: &'static str,
    /// Whether it follows the module's name, and not the weights'.
    follows_module: bool,
    /// Whether the file holds one over the scale.
    is_inverse: bool,
}

const fn of_weights(text: &'static str) -> Ending {
    Ending { text, follows_module: false, is_inverse: false }
}

const fn of_module(text: &'static str) -> Ending {
    Ending { follows_module: true, ..of_weights(text) }
}

const TENSOR_SCALES: [Ending; 5] = [
    // Ours.
    of_weights("_tensor_scales"),
    // ModelOpt, and its fused experts.
    of_weights("_scale_2"),
    of_weights("_weight_scale_2"),
    // compressed-tensors.
    Ending { is_inverse: true, ..of_weights("_global_scale") },
    // torchao.
    of_weights("_per_tensor_scale"),
];
const GGUF_TENSOR_SCALES: [Ending; 2] = [of_module("scale"), of_weights(".scale")];
const INPUT_SCALES: [Ending; 4] = [
    // ModelOpt and GGUF, and ModelOpt's fused experts.
    of_module("input_scale"),
    of_weights("_input_scale"),
    Ending { is_inverse: true, ..of_module("input_global_scale") },
    of_weights("_act_per_tensor_scale"),
];

/// A tensor of such scales.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored<'a> {
    pub(crate) entry: &'a Entry,
    is_inverse: bool,
}

/// Those that some weights have.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Beside<'a> {
    pub(crate) tensor: Option<Stored<'a>>,
    pub(crate) input: Option<Stored<'a>>,
}

impl<'a> Beside<'a> {
    /// For weights whose parts' names start with `stem`.
    pub(crate) fn find(file: &'a TensorFile, stem: &str, is_gguf: bool) -> Self {
        let find = |endings: &[Ending]| {
            endings.iter().find_map(|&Ending { text, follows_module, is_inverse }| {
                let start = if follows_module { stem.strip_suffix("weight")? } else { stem };
                Some(Stored { entry: file.entry(&format!("{start}{text}"))?, is_inverse })
            })
        };
        Self {
            tensor: find(if is_gguf { &GGUF_TENSOR_SCALES } else { &TENSOR_SCALES }),
            input: find(&INPUT_SCALES),
        }
    }

    pub(crate) fn entries(self) -> impl Iterator<Item = &'a Entry> {
        self.tensor.into_iter().chain(self.input).map(|stored| stored.entry)
    }

    /// The tensor scale of each row that `ranges` pick, from weights whose axes but the last are `rows`.
    pub(crate) fn tensor_scales(
        self,
        file: &TensorFile,
        rows: &[usize],
        ranges: &[Range<usize>],
    ) -> Result<Vec<f32>> {
        let scales = self.tensor.map_or(Ok(vec![1.0]), |stored| stored.read(file))?;
        let (all_rows, experts) =
            (rows.iter().product::<usize>(), rows.iter().rev().skip(1).product::<usize>());
        // Only the sizes of gate and up, each a half, can be told. Those of q, k and v cannot.
        let counts = [1, experts, 2 * experts, all_rows];
        let is_told = counts.contains(&scales.len()) && all_rows.is_multiple_of(scales.len());
        let are_equal = !scales.is_empty() && scales.iter().all(|scale| *scale == scales[0]);
        if let Some(Stored { entry, .. }) = self.tensor.filter(|_| !is_told && !are_equal) {
            return Err(file.error(format!(
                "{:?} has shape {:?}, which does not say which of the rows {rows:?} each scale serves",
                entry.name, entry.shape
            )));
        }
        let picked = runs(rows, ranges);
        let mut each = memory::room(picked.iter().map(Range::len).sum())?;
        each.extend(
            picked
                .into_iter()
                .flatten()
                .map(|row| scales[if is_told { row / (all_rows / scales.len()) } else { 0 }]),
        );
        Ok(each)
    }

    /// The largest input scale, under which no part's inputs saturate.
    pub(crate) fn input_scale(self, file: &TensorFile) -> Result<Option<f32>> {
        Ok(self.input.map(|stored| stored.read(file)).transpose()?.into_iter().flatten().reduce(f32::max))
    }
}

impl Stored<'_> {
    fn read(self, file: &TensorFile) -> Result<Vec<f32>> {
        let (mut scales, _) = file.tensor(&self.entry.name)?.to_f32()?;
        scales.iter_mut().filter(|_| self.is_inverse).for_each(|scale| *scale = scale.recip());
        Ok(scales)
    }
}
