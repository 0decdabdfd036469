//! Loads MXFP4 weights, or a slice of them, as plain codes and scales.

use std::borrow::Cow;
use std::ops::Range;

use crate::{DataType, Declaration, Entry, Error, QuantizedEntry, Result, TensorFile, ggml};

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

/// What a name and a slice stand for: one tensor or each expert's, the ranges within each, and the shape that they make.
struct Picked<'a> {
    entries: Vec<QuantizedEntry<'a>>,
    within: Vec<Range<usize>>,
    shape: Vec<usize>,
}

impl TensorFile {
    /// Loads a `slice` of the MXFP4 weights called `name`, touching no other part of the file.
    ///
    /// Where each expert is a tensor of its own, a `*` in `name` stands for the numbers from 0, and stacks them.
    pub fn mxfp4(&self, name: &str, slice: &Slice) -> Result<Mxfp4<'_>> {
        let Picked { entries, within, shape } = self.pick(name, slice)?;
        let mut parts = entries.iter().map(|entry| self.load(entry, &within));
        let [mut codes, mut scales] = parts.next().transpose()?.unwrap_or_default();
        for part in parts {
            let part = part?;
            codes.to_mut().extend_from_slice(&part[0]);
            scales.to_mut().extend_from_slice(&part[1]);
        }
        let name = self.quantized_entry(name).map_or(name, |entry| entry.name).into();
        Ok(Mxfp4 { name, shape, codes, scales })
    }

    /// The bias beside the weights called `name`: `NAME_bias`, or with `bias` in place of a last `weight`.
    pub fn bias_entry(&self, name: &str) -> Option<&Entry> {
        let names =
            [Some(format!("{name}_bias")), name.strip_suffix("weight").map(|stem| format!("{stem}bias"))];
        // A quantised one is found too, so that it is refused and not overlooked.
        names
            .iter()
            .flatten()
            .find_map(|name| self.entry(name).or_else(|| Some(self.quantized_entry(name)?.parts[0])))
    }

    /// The bias of those experts and rows of the weights that [`mxfp4`](Self::mxfp4) loads, if they have one.
    pub fn bias(&self, name: &str, slice: &Slice) -> Result<Option<Vec<f32>>> {
        let Picked { entries, within, .. } = self.pick(name, slice)?;
        if !entries.is_empty() && entries.iter().all(|weights| self.bias_entry(weights.name).is_none()) {
            return Ok(None);
        }
        let (axes, mut picked) = (within.len() - 1, Vec::new());
        for weights in &entries {
            let (name, rows) = (weights.name, &self.shape_of(weights)?[..axes]);
            let bias = self
                .bias_entry(name)
                .ok_or_else(|| self.error(format!("{name:?} lacks the bias that its kin have")))?;
            if bias.shape != rows || !bias.data_type.is_float() {
                return Err(self.error(format!(
                    "{:?} is {} of shape {:?}, where {name:?} needs floats of shape {rows:?}; \
                     the bias may have been quantised, or the weights stored transposed",
                    bias.name, bias.data_type, bias.shape
                )));
            }
            let values = self.tensor(&bias.name)?.to_f32()?.0;
            picked.extend(runs(rows, &within[..axes]).into_iter().flat_map(|run| &values[run]));
        }
        Ok(Some(picked))
    }

    fn pick(&self, name: &str, slice: &Slice) -> Result<Picked<'_>> {
        let lengths = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).collect();
        if let Some(entry) = self.quantized_entry(name) {
            let within = slice.ranges(name, self.shape_of(&entry)?)?;
            return Ok(Picked { entries: vec![entry], shape: lengths(&within), within });
        }
        let missing = |name: &str| self.error(format!("it has no MXFP4 tensor {name:?}"));
        let (before, after) = name.split_once('*').ok_or_else(|| missing(name))?;
        let expert = |number: usize| {
            let name = format!("{before}{number}{after}");
            self.quantized_entry(&name).ok_or_else(|| missing(&name))
        };
        // An expert that was left unquantised counts too, so that it is missed and not dropped.
        let number = |entry: &Entry| {
            let rest = entry.name.strip_prefix(before)?;
            let ending = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
            rest[..rest.len() - ending.len()].parse::<u32>().ok().filter(|_| ending.starts_with(after))
        };
        let count = self.entries().iter().filter_map(number).max().ok_or_else(|| missing(name))? as usize + 1;
        let first = expert(slice.experts.as_ref().map_or(0, |experts| experts.start.min(count - 1)))?;
        let ranges = slice.ranges(name, &[&[count], self.shape_of(&first)?].concat())?;
        let entries = ranges[0].clone().map(expert).collect::<Result<Vec<_>>>()?;
        for other in &entries {
            if self.shape_of(other)? != self.shape_of(&first)? {
                return Err(self.error(format!("{:?} and {:?} differ in shape", first.name, other.name)));
            }
        }
        Ok(Picked { entries, within: ranges[1..].into(), shape: lengths(&ranges) })
    }

    fn shape_of<'a>(&self, entry: &'a QuantizedEntry<'_>) -> Result<&'a [usize]> {
        entry
            .shape
            .as_deref()
            .map_err(|format| self.error(format!("{:?} is {format}, not MXFP4", entry.name)))
    }

    /// The codes and the scales.
    fn load(&self, entry: &QuantizedEntry<'_>, ranges: &[Range<usize>]) -> Result<[Cow<'_, [u8]>; 2]> {
        let mut runs = runs(self.shape_of(entry)?, ranges);
        runs.iter_mut().for_each(|run| *run = run.start / BLOCK..run.end / BLOCK);
        let data = |part: usize| Ok::<_, Error>(self.tensor(&entry.parts[part].name)?.into_data());
        let (codes, scales) = if entry.parts.len() > 1 {
            (gather(data(0)?, &runs, BLOCK_BYTES), gather(data(1)?, &runs, 1))
        } else {
            let data = data(0)?;
            let stored = data.as_chunks::<{ ggml::MXFP4_BYTES }>().0;
            let blocks = || runs.iter().flat_map(|run| &stored[run.clone()]);
            let codes: Vec<_> = blocks().map(|block| ggml::plain_codes(block)).collect();
            (codes.into_flattened().into(), blocks().map(|block| block[0]).collect())
        };
        Ok([codes, scales])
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
