//! Finds MXFP4 weights in a file.

use std::ops::Range;

use anyhow::Result;
use kernwright::mxfp4::{Format, Layout, Matrix};
use kernwright_tensor_io::{Slice, TensorFile};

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
    /// Take this range of K, whose ends are multiples of 32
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

/// The names of a file's quantised weights: the MXFP4 ones if it has any.
pub(crate) fn quantized(file: &TensorFile) -> Vec<&str> {
    let entries = file.quantized();
    let has_mxfp4 = entries.iter().any(|entry| entry.shape.is_ok());
    entries.into_iter().filter(|entry| entry.shape.is_ok() == has_mxfp4).map(|entry| entry.name).collect()
}

/// An MXFP4 tensor, as a stack of the matrices that its last two axes make.
pub(crate) struct Quantized<'a> {
    pub(crate) name: String,
    /// The shape of its values.
    pub(crate) shape: Vec<usize>,
    pub(crate) matrix: Matrix<'a>,
}

impl<'a> Quantized<'a> {
    /// A `slice` of the tensor called `name`, or else of the file's only one.
    pub(crate) fn read(file: &'a TensorFile, name: Option<&str>, slice: &Slice) -> Result<Self> {
        let known = name.filter(|name| name.contains('*') || file.quantized_entry(name).is_some());
        let name = known.map_or_else(|| pick(file, &quantized(file), name, "MXFP4 tensor"), Ok)?;
        let loaded = file.mxfp4(name, slice)?;
        let mut extents = loaded.shape.iter().rev().copied();
        let (columns, rows) = (extents.next().unwrap_or(0), extents.next().unwrap_or(1));
        let format = Format::new(rows, columns, Layout::Plain)?.with_experts(extents.product())?;
        Ok(Self {
            name: loaded.name,
            shape: loaded.shape,
            matrix: Matrix::new(format, loaded.codes, loaded.scales)?,
        })
    }
}
