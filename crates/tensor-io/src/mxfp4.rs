//! Loads MXFP4 weights, or a slice of them, as plain codes and scales.

use std::borrow::Cow;
use std::ops::Range;

use crate::{DataType, Declaration, Error, QuantizedEntry, Result, TensorFile, gguf};

const BLOCK: usize = 32;
const BLOCK_BYTES: usize = 16;

/// The part of weights `[experts, N, K]` or `[N, K]` to load. By default, all of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Slice {
    /// A range of the first of three axes.
    pub experts: Option<Range<usize>>,
    /// A range of N.
    pub rows: Option<Range<usize>>,
    /// A range of K, whose ends are multiples of 32.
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

    /// The range of each axis of `name`, which has `shape`.
    fn ranges(&self, name: &str, shape: &[usize]) -> Result<Vec<Range<usize>>> {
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
            Some(columns) if (columns.start | columns.end) % BLOCK != 0 => Err(Error::Tensor(format!(
                "columns {columns:?} split a block of {name:?}; both ends must be multiples of {BLOCK}"
            ))),
            _ => Ok(ranges),
        }
    }
}

/// Plain MXFP4. It borrows from the file where the bytes lie together there.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mxfp4<'a> {
    /// Its name.
    pub name: String,
    /// The shape of its values, `[.., K]`.
    pub shape: Vec<usize>,
    /// Row-major `[.., K / 2]`. An even element is in the low half of its byte.
    pub codes: Cow<'a, [u8]>,
    /// Row-major `[.., K / 32]`.
    pub scales: Cow<'a, [u8]>,
}

impl Mxfp4<'_> {
    /// `NAME_blocks` and `NAME_scales`, as gpt-oss stores values of `shape`.
    pub fn declare(name: &str, shape: &[usize]) -> Result<[Declaration; 2]> {
        let (&columns, leading) = shape.split_last().unwrap_or((&1, &[]));
        if !columns.is_multiple_of(BLOCK) {
            return Err(Error::Tensor(format!(
                "MXFP4 needs the last axis of {name:?} to be a multiple of {BLOCK}, but it is {columns}"
            )));
        }
        let part = |ending, last: &[usize]| {
            Declaration::new(&format!("{name}{ending}"), DataType::U8, &[leading, last].concat())
        };
        Ok([part("_blocks", &[columns / BLOCK, BLOCK_BYTES]), part("_scales", &[columns / BLOCK])])
    }
}

impl TensorFile {
    /// Loads a `slice` of the MXFP4 weights called `name`, touching no other part of the file.
    ///
    /// Where each expert is a tensor of its own, a `*` in `name` stands for the numbers from 0, and stacks them.
    pub fn mxfp4(&self, name: &str, slice: &Slice) -> Result<Mxfp4<'_>> {
        let (entries, shape) = self.stack(name)?;
        let ranges = slice.ranges(name, &shape)?;
        if let Some(entry) = self.quantized_entry(name) {
            return self.load(&entry, &ranges);
        }
        let (mut codes, mut scales) = (Vec::new(), Vec::new());
        for expert in &entries[ranges[0].clone()] {
            let part = self.load(expert, &ranges[1..])?;
            codes.extend_from_slice(&part.codes);
            scales.extend_from_slice(&part.scales);
        }
        let shape = ranges.iter().map(Range::len).collect();
        Ok(Mxfp4 { name: name.into(), shape, codes: codes.into(), scales: scales.into() })
    }

    /// The bias of those experts and rows of the weights that [`mxfp4`](Self::mxfp4) loads, if they have one.
    ///
    /// It is called `NAME_bias`, or has `bias` in place of the name's last `weight`.
    pub fn bias(&self, name: &str, slice: &Slice) -> Result<Option<Vec<f32>>> {
        let (entries, shape) = self.stack(name)?;
        let (ranges, axes) = (slice.ranges(name, &shape)?, shape.len() - 1);
        let beside = |weights: &QuantizedEntry<'_>| {
            let renamed = weights.name.strip_suffix("weight").map(|stem| format!("{stem}bias"));
            self.entry(&format!("{}_bias", weights.name)).or_else(|| self.entry(&renamed?))
        };
        if entries.iter().all(|weights| beside(weights).is_none()) {
            return Ok(None);
        }
        let mut all = Vec::new();
        for weights in &entries {
            let rows = self.shape_of(weights)?.split_last().map_or(&[][..], |(_, rows)| rows);
            let unfit = || self.error(format!("{:?} needs a bias of shape {rows:?}", weights.name));
            let bias = beside(weights).filter(|bias| bias.shape == rows).ok_or_else(unfit)?;
            all.extend(self.tensor(&bias.name)?.to_f32()?.0);
        }
        Ok(Some(runs(&shape[..axes], &ranges[..axes]).into_iter().flatten().map(|at| all[at]).collect()))
    }

    /// The weights that `name` stands for, and the shape that they make together.
    fn stack(&self, name: &str) -> Result<(Vec<QuantizedEntry<'_>>, Vec<usize>)> {
        if let Some(entry) = self.quantized_entry(name) {
            let shape = self.shape_of(&entry)?.into();
            return Ok((vec![entry], shape));
        }
        let experts: Vec<_> = (0..)
            .take_while(|_| name.contains('*'))
            .map_while(|index: usize| self.quantized_entry(&name.replacen('*', &index.to_string(), 1)))
            .collect();
        let first = experts.first().ok_or_else(|| self.error(format!("it has no MXFP4 tensor {name:?}")))?;
        for expert in &experts {
            if self.shape_of(expert)? != self.shape_of(first)? {
                return Err(self.error(format!("{:?} and {:?} differ in shape", first.name, expert.name)));
            }
        }
        let shape = [&[experts.len()], self.shape_of(first)?].concat();
        Ok((experts, shape))
    }

    fn shape_of<'a>(&self, entry: &'a QuantizedEntry<'_>) -> Result<&'a [usize]> {
        entry
            .shape
            .as_deref()
            .map_err(|format| self.error(format!("{:?} is {format}, not MXFP4", entry.name)))
    }

    fn load(&self, entry: &QuantizedEntry<'_>, ranges: &[Range<usize>]) -> Result<Mxfp4<'_>> {
        let mut runs = runs(self.shape_of(entry)?, ranges);
        runs.iter_mut().for_each(|run| *run = run.start / BLOCK..run.end / BLOCK);
        let data = |part: usize| Ok::<_, Error>(self.tensor(&entry.parts[part].name)?.into_data());
        let (codes, scales) = if entry.parts.len() > 1 {
            (gather(data(0)?, &runs, BLOCK_BYTES), gather(data(1)?, &runs, 1))
        } else {
            let data = data(0)?;
            let stored = data.as_chunks::<{ gguf::MXFP4_BYTES }>().0;
            let blocks = || runs.iter().flat_map(|run| &stored[run.clone()]);
            let codes: Vec<_> = blocks().map(|block| gguf::plain_codes(block)).collect();
            (codes.into_flattened().into(), blocks().map(|block| block[0]).collect())
        };
        Ok(Mxfp4 { name: entry.name.into(), shape: ranges.iter().map(Range::len).collect(), codes, scales })
    }
}

/// The stretches of consecutive elements that `ranges` pick from a tensor of `shape`.
fn runs(shape: &[usize], ranges: &[Range<usize>]) -> Vec<Range<usize>> {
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
fn gather<'a>(data: Cow<'a, [u8]>, runs: &[Range<usize>], size: usize) -> Cow<'a, [u8]> {
    let bytes = |run: &Range<usize>| run.start * size..run.end * size;
    match (data, runs) {
        (Cow::Borrowed(data), [run]) => data[bytes(run)].into(),
        (data, _) => runs.iter().map(|run| &data[bytes(run)]).collect::<Vec<_>>().concat().into(),
    }
}
