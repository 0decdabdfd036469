//! Which tensors of a checkpoint are quantised, and why the others are not.

use std::collections::HashSet;

use anyhow::{Result, bail};
use glob::Pattern;
use kernwright::mxfp4::Encoding;
use kernwright_tensor_io::{Entry, TensorFile};

use super::usual::{self, Conventions};
use crate::input::{listing, quantized_parts};
use crate::session::Usage;

/// Words in the names of the floats that other formats keep beside their codes.
const SCALE_WORDS: [&str; 6] = ["scale", "zero", "shift", "biases", "absmax", "codebook"];

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Quantise what people usually do: the layers and experts of a transformer's blocks, turned where they are
    /// stored as [.., K, N], and not its embeddings, heads or routers
    #[arg(long, conflicts_with_all = ["tensor", "random"])]
    usual: bool,
    /// Quantise only tensors whose whole names match one of these, such as '*.mlp.*.weight'
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tensor", "random"])]
    include: Vec<Pattern>,
    /// Carry over tensors whose whole names match one of these
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tensor", "random"])]
    exclude: Vec<Pattern>,
    /// Swap the last two axes of the tensors that match, which are stored as [.., K, N]
    #[arg(long, value_name = "PATTERN")]
    transpose: Vec<Pattern>,
}

/// What becomes of a tensor.
#[derive(Clone)]
pub(super) struct Step<'a> {
    pub(super) entry: &'a Entry,
    /// Why it is carried over unchanged, if it is.
    pub(super) skipped: Option<String>,
    pub(super) is_transposed: bool,
}

impl Step<'_> {
    /// The shape that is quantised.
    pub(super) fn shape(&self) -> Vec<usize> {
        let mut shape = self.entry.shape.clone();
        if let (true, [.., rows, columns]) = (self.is_transposed, &mut shape[..]) {
            std::mem::swap(rows, columns);
        }
        shape
    }

    /// Whether it is quantised along the axis that its bias runs along, which is N and not K.
    fn is_crosswise(&self, file: &TensorFile) -> bool {
        let outputs = file.bias_entry(&self.entry.name).and_then(|bias| bias.shape.last());
        matches!(&self.shape()[..], [.., rows, columns] if self.skipped.is_none() && rows != columns && outputs == Some(columns))
    }
}

impl Selection {
    pub(super) fn transposes(&self, name: &str) -> bool {
        self.transpose.iter().any(|pattern| pattern.matches(name))
    }

    /// With `is_for_linear`, only the usual weights that a `torch.nn.Linear` holds are taken.
    pub(super) fn steps<'a>(
        &self,
        file: &'a TensorFile,
        encoding: Encoding,
        is_for_linear: bool,
    ) -> Result<Vec<Step<'a>>> {
        let path = file.path().display();
        if file.shards().iter().any(|shard| shard.is_gguf()) {
            bail!(Usage(format!(
                "{path} is GGUF, whose header safetensors cannot keep; choose one tensor with --tensor"
            )));
        }
        for pattern in self.include.iter().chain(&self.exclude).chain(&self.transpose) {
            if !file.entries().iter().any(|entry| pattern.matches(&entry.name)) {
                log::warn!("no tensor's whole name matches {:?}", pattern.as_str());
            }
        }
        let (parts, is_alone) = (parts_of_any_format(file), file.entries().len() == 1);
        let conventions = (self.usual || is_for_linear).then(|| Conventions::of(file));
        let step = |entry: &'a Entry| {
            let is_turned = conventions.as_ref().is_some_and(|conventions| conventions.is_transposed(entry));
            let step =
                Step { entry, skipped: None, is_transposed: is_turned || self.transposes(&entry.name) };
            let is_linear = !step.is_transposed && entry.shape.len() == 2 && entry.name.ends_with(".weight");
            let unusual = conventions.as_ref().and_then(|_| usual::reason_to_leave(entry));
            let unusual = unusual
                .or((is_for_linear && !is_linear).then_some("compressed-tensors takes only Linear layers"));
            let reason = self.reason(&step, encoding.span(), parts.contains(&*entry.name), is_alone);
            Step { skipped: reason.or(unusual.map(Into::into)), ..step }
        };
        let (readable, lost): (Vec<_>, Vec<_>) =
            file.entries().iter().partition(|entry| entry.data_type.bytes(&entry.shape).is_some());
        for Entry { name, data_type, .. } in lost {
            log::warn!("{name:?} is left out, since safetensors cannot hold {data_type}");
        }
        let steps: Vec<_> = readable.into_iter().map(step).collect();
        if steps.iter().all(|step| step.skipped.is_some()) {
            let line = |step: &Step<'_>| Some(format!("{}: {}", step.entry.name, step.skipped.as_ref()?));
            bail!(
                "{path} holds nothing to quantise{}",
                listing(&steps.iter().filter_map(line).collect::<Vec<_>>())
            );
        }
        if let Some(step) = steps.iter().find(|step| step.is_crosswise(file)) {
            log::warn!(
                "by its bias, {:?} is [.., K, N], and its products need [.., N, K]; name it with --transpose, \
                 and its kin too, since a square one cannot be told",
                step.entry.name
            );
        }
        Ok(steps)
    }

    /// A file's only tensor is quantised whatever it is, so long as it can be.
    fn reason(&self, step: &Step<'_>, span: usize, is_part: bool, is_alone: bool) -> Option<String> {
        let Entry { name, data_type, shape, .. } = step.entry;
        let matches = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        let is_named_as_bias =
            self.include.iter().any(|one| one.as_str().ends_with("bias") && one.matches(name));
        let columns = step.shape().last().copied().unwrap_or(1);
        Some(match () {
            () if is_part => "quantised already".into(),
            () if matches(&self.exclude) => "excluded".into(),
            () if !self.include.is_empty() && !matches(&self.include) => "not included".into(),
            () if !(data_type.is_float() || is_alone && data_type.is_real()) => {
                format!("it holds {data_type}")
            }
            () if !is_alone && shape.len() < 2 => "not a matrix".into(),
            () if !is_alone && !is_named_as_bias && name.ends_with("bias") => "a bias".into(),
            () if !columns.is_multiple_of(span) => {
                format!("K must be a multiple of {span}, but it is {columns}")
            }
            () => return None,
        })
    }
}

/// The tensors that hold quantised weights. Besides those of known formats, they are any that are named like scales, in
/// a module that has a matrix of codes.
fn parts_of_any_format(file: &TensorFile) -> HashSet<&str> {
    fn split(entry: &Entry) -> (&str, &str) {
        entry.name.rsplit_once('.').unwrap_or(("", &entry.name))
    }
    let codes = file.entries().iter().filter(|entry| !entry.data_type.is_float() && entry.shape.len() >= 2);
    let modules: HashSet<_> = codes.map(|entry| split(entry).0).filter(|module| !module.is_empty()).collect();
    let is_scale = |(module, own): (&str, &str)| {
        modules.contains(module) && SCALE_WORDS.iter().any(|word| own.contains(word))
    };
    let scales = file.entries().iter().filter(|&entry| is_scale(split(entry))).map(|entry| &*entry.name);
    quantized_parts(file).into_keys().chain(scales).collect()
}
