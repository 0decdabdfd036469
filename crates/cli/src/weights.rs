//! Finds 4-bit weights in a file.

use std::ops::Range;

use anyhow::Result;
use kernwright::mxfp4::Matrix;
use kernwright_tensor_io::{Slice, TensorFile, Weights};

use crate::input::pick;

/// The part of the weights to load.
#[derive(clap::Args)]
pub(crate) struct Part {
    /// Take these experts of weights [E, N, K], such as 0..16
    #[arg(long, value_name = "RANGE", value_parser = range)]
    experts: Option<Range<usize>>,
    /// Take this range of N
    #[arg(long, value_name = "RANGE", value_parser = range)]
    rows: Option<Range<usize>>,
    /// Take this range of K, whose ends are multiples of 32, or of 16 in NVFP4
    #[arg(long, value_name = "RANGE", value_parser = range)]
    columns: Option<Range<usize>>,
}

impl Part {
    pub(crate) fn slice(&self) -> Slice {
        Slice::default()
            .with_experts(self.experts.clone())
            .with_rows(self.rows.clone())
            .with_columns(self.columns.clone())
    }
}

pub(crate) fn range(text: &str) -> Result<Range<usize>, &'static str> {
    let range = text.split_once("..").and_then(|(start, end)| Some(start.parse().ok()?..end.parse().ok()?));
    range.ok_or("write it like 0..16, which leaves out 16")
}

/// The names of a file's quantised weights: those that can be loaded, if it has any.
pub(crate) fn quantized(file: &TensorFile) -> Vec<&str> {
    let entries = file.quantized();
    let has_loadable = entries.iter().any(|entry| entry.values.is_ok());
    entries.into_iter().filter(|entry| entry.values.is_ok() == has_loadable).map(|entry| entry.name).collect()
}

/// A 4-bit tensor, as a stack of the matrices that its last two axes make.
pub(crate) struct Quantized<'a> {
    pub(crate) name: String,
    /// The shape of its values.
    pub(crate) shape: Vec<usize>,
    pub(crate) matrix: Matrix<'a>,
    /// What the file gives for quantising its input.
    pub(crate) input_scale: Option<f32>,
}

impl<'a> Quantized<'a> {
    /// A `slice` of the tensor called `name`, or else of the file's only one.
    pub(crate) fn read(file: &'a TensorFile, name: Option<&str>, slice: &Slice) -> Result<Self> {
        let known = name.filter(|name| name.contains('*') || file.quantized_entry(name).is_some());
        let name = known.map_or_else(|| pick(file, &quantized(file), name, "4-bit tensor"), Ok)?;
        let Weights { name, shape, matrix, input_scale, .. } = file.weights(name, slice)?;
        Ok(Self { name, shape, matrix, input_scale })
    }
}
