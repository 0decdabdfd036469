//! Which tensors of a checkpoint are quantised, and why the others are not.

use std::collections::HashSet;

use anyhow::{Result, bail};
use glob::Pattern;
use kernwright::mxfp4::BLOCK;
use kernwright_tensor_io::{Entry, TensorFile};

use crate::input::listing;
use crate::session::Usage;

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Quantise only tensors whose whole names match one of these, such as '*.mlp.*.weight'
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tensor", "random"])]
    include: Vec<Pattern>,
    /// Carry over tensors whose whole names match one of these
    #[arg(long, value_name = "PATTERN", conflicts_with_all = ["tensor", "random"])]
    exclude: Vec<Pattern>,
}

/// What becomes of a tensor.
#[derive(Clone)]
pub(super) struct Step<'a> {
    pub(super) entry: &'a Entry,
    /// Why it is carried over unchanged, if it is.
    pub(super) skipped: Option<String>,
}

impl Selection {
    pub(super) fn steps<'a>(&self, file: &'a TensorFile) -> Result<Vec<Step<'a>>> {
        let path = file.path().display();
        if file.shards().iter().any(|shard| shard.is_gguf()) {
            bail!(Usage(format!(
                "{path} is GGUF, whose header safetensors cannot keep; choose one tensor with --tensor"
            )));
        }
        for pattern in self.include.iter().chain(&self.exclude) {
            if !file.entries().iter().any(|entry| pattern.matches(&entry.name)) {
                log::warn!("no tensor's whole name matches {:?}", pattern.as_str());
            }
        }
        let parts: HashSet<_> =
            file.quantized().into_iter().flat_map(|entry| entry.parts).map(|part| &part.name).collect();
        let is_alone = file.entries().len() == 1;
        let step = |entry: &'a Entry| Step {
            entry,
            skipped: self.reason(entry, parts.contains(&entry.name), is_alone),
        };
        let steps: Vec<_> = file.entries().iter().map(step).collect();
        if steps.iter().all(|step| step.skipped.is_some()) {
            let line = |step: &Step<'_>| Some(format!("{}: {}", step.entry.name, step.skipped.as_ref()?));
            bail!(
                "{path} holds nothing to quantise{}",
                listing(&steps.iter().filter_map(line).collect::<Vec<_>>())
            );
        }
        Ok(steps)
    }

    /// A file's only tensor is quantised whatever it is, so long as it can be.
    fn reason(&self, entry: &Entry, is_part: bool, is_alone: bool) -> Option<String> {
        let Entry { name, data_type, shape, .. } = entry;
        let matches = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        let columns = shape.last().copied().unwrap_or(1);
        Some(match () {
            () if is_part => "quantised already".into(),
            () if matches(&self.exclude) => "excluded".into(),
            () if !self.include.is_empty() && !matches(&self.include) => "not included".into(),
            () if !(data_type.is_float() || is_alone && data_type.is_real()) => {
                format!("it holds {data_type}")
            }
            () if !is_alone && shape.len() < 2 => "not a matrix".into(),
            () if !is_alone && self.include.is_empty() && name.ends_with("bias") => "a bias".into(),
            () if !columns.is_multiple_of(BLOCK) => {
                format!("K must be a multiple of {BLOCK}, but it is {columns}")
            }
            () => return None,
        })
    }
}
