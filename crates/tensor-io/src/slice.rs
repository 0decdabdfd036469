//! The part of some weights that is to be loaded.

use std::borrow::Cow;
use std::ops::Range;

use crate::{Error, Result, memory};

/// The part of weights `[experts, N, K]` or `[N, K]` to load. By default, all of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Slice {
    /// A range of the first of three axes.
    pub experts: Option<Range<usize>>,
    /// A range of N.
    pub rows: Option<Range<usize>>,
    /// A range of K, whose ends are multiples of 32, or of 16 in NVFP4.
    pub columns: Option<Range<usize>>,
}

impl Slice {
    /// Sets [`experts`](Self::experts).
    #[must_use]
    pub fn with_experts(self, experts: impl Into<Option<Range<usize>>>) -> Self {
        Self { experts: experts.into(), ..self }
    }

    /// Sets [`rows`](Self::rows).
    #[must_use]
    pub fn with_rows(self, rows: impl Into<Option<Range<usize>>>) -> Self {
        Self { rows: rows.into(), ..self }
    }

    /// Sets [`columns`](Self::columns).
    #[must_use]
    pub fn with_columns(self, columns: impl Into<Option<Range<usize>>>) -> Self {
        Self { columns: columns.into(), ..self }
    }

    /// The range of each axis of `name`, which has `shape`, and a scale for each `span` of columns.
    pub(crate) fn ranges(&self, name: &str, shape: &[usize], span: usize) -> Result<Vec<Range<usize>>> {
        let mut ranges: Vec<_> = shape.iter().map(|&extent| 0..extent).collect();
        let axes = [("columns", &self.columns), ("rows", &self.rows), ("experts", &self.experts)];
        for (from_last, (kind, range)) in axes.into_iter().enumerate() {
            let Some(range) = range else { continue };
            let axis = shape.len().checked_sub(from_last + 1).filter(|&axis| from_last < 2 || axis == 0);
            let axis = axis.filter(|&axis| range.start <= range.end && range.end <= shape[axis]).ok_or_else(
                || Error::Tensor(format!("{name:?} has shape {shape:?}, so it has no {kind} {range:?}")),
            )?;
            ranges[axis] = range.clone();
        }
        match &self.columns {
            Some(columns) if (columns.start | columns.end) % span != 0 => Err(Error::Tensor(format!(
                "columns {columns:?} split a block of {name:?}; both ends must be multiples of {span}"
            ))),
            _ => Ok(ranges),
        }
    }
}

/// The stretches of consecutive elements that `ranges` pick from a tensor of `shape`.
pub(crate) fn runs(shape: &[usize], ranges: &[Range<usize>]) -> Vec<Range<usize>> {
    if ranges.iter().any(Range::is_empty) {
        return Vec::new();
    }
    let mut runs = Vec::from_iter(Some(0..1));
    for (&extent, range) in shape.iter().zip(ranges) {
        runs = if range.len() == extent {
            runs.into_iter().map(|run| run.start * extent..run.end * extent).collect()
        } else {
            runs.into_iter().flatten().map(|at| at * extent + range.start..at * extent + range.end).collect()
        };
    }
    runs
}

/// The `runs` of `data`, whose items have `size` bytes.
pub(crate) fn gather<'a>(data: Cow<'a, [u8]>, runs: &[Range<usize>], size: usize) -> Result<Cow<'a, [u8]>> {
    let bytes = |run: &Range<usize>| run.start * size..run.end * size;
    Ok(match (data, runs) {
        (Cow::Borrowed(data), [run]) => data[bytes(run)].into(),
        (data, _) => memory::joined(runs.iter().map(|run| &data[bytes(run)]))?.into(),
    })
}
