//! Loads MXFP4 weights, or a slice of them, as plain codes and scales.

use std::borrow::Cow;
use std::ops::Range;

use crate::scales::{self, BLOCK, BLOCK_BYTES};
use crate::slice::{gather, runs};
use crate::{
    DataType, Declaration, Entry, Error, QuantizedEntry, Result, Slice, TensorFile, ggml, listing, memory,
};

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
        let [codes, scales] = if let [only] = &entries[..] {
            self.load(only, &within)?
        } else {
            let blocks = shape.iter().product::<usize>() / BLOCK;
            let mut stack = [memory::room(blocks * BLOCK_BYTES)?, memory::room(blocks)?];
            for entry in &entries {
                stack
                    .iter_mut()
                    .zip(self.load(entry, &within)?)
                    .for_each(|(all, own)| all.extend_from_slice(&own));
            }
            stack.map(Cow::Owned)
        };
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
        let count = self.count_experts(before, after).ok_or_else(|| missing(name))?;
        if slice.experts.is_none() {
            self.expect_all_experts(before, after, count)?;
        }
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

    /// One more than the highest number that follows `before` in the name of any tensor of a module like `after`.
    fn count_experts(&self, before: &str, after: &str) -> Option<usize> {
        // An expert that is unquantised, or of which only a part is left, counts too: it is missed and not dropped.
        let module = after.strip_suffix("weight").unwrap_or(after);
        let number = |entry: &Entry| {
            let rest = entry.name.strip_prefix(before)?;
            let ending = rest.trim_start_matches(|digit: char| digit.is_ascii_digit());
            rest[..rest.len() - ending.len()].parse::<u32>().ok().filter(|_| ending.starts_with(module))
        };
        Some(self.entries().iter().filter_map(number).max()? as usize + 1)
    }

    /// A shard that was opened alone may hold only the first `count` experts of a layer.
    fn expect_all_experts(&self, before: &str, after: &str, count: usize) -> Result<()> {
        let is_alone = matches!(self.shards(), [only] if only.path == self.path());
        let others = listing::numbered_set(self.path()).filter(|_| is_alone).unwrap_or_default();
        for other in others.iter().filter(|&other| other != self.path()) {
            if TensorFile::open(other)?.count_experts(before, after) > Some(count) {
                return Err(self.error(format!(
                    "it is one shard, and {} holds further experts; open their folder",
                    other.display()
                )));
            }
        }
        Ok(())
    }

    fn shape_of<'a>(&self, entry: &'a QuantizedEntry<'_>) -> Result<&'a [usize]> {
        entry
            .shape
            .as_deref()
            .map_err(|format| self.error(format!("{:?} is {format}, not MXFP4", entry.name)))
    }

    /// The codes and the scales.
    fn load(&self, entry: &QuantizedEntry<'_>, ranges: &[Range<usize>]) -> Result<[Cow<'_, [u8]>; 2]> {
        let shape = self.shape_of(entry)?;
        let mut runs = runs(shape, ranges);
        runs.iter_mut().for_each(|run| *run = run.start / BLOCK..run.end / BLOCK);
        let (blocks, count) = (|| runs.iter().cloned().flatten(), runs.iter().map(Range::len).sum());
        let codes = self.tensor(&entry.parts[0].name)?.into_data();
        let Some(scales) = entry.parts.get(1) else {
            let stored = codes.as_chunks::<{ ggml::MXFP4_BYTES }>().0;
            let (mut codes, mut scales) = (memory::room(count)?, memory::room(count)?);
            codes.extend(blocks().map(|block| ggml::plain_codes(&stored[block])));
            scales.extend(blocks().map(|block| stored[block][0]));
            return Ok([codes.into_flattened().into(), scales.into()]);
        };
        let (codes, stored) = (gather(codes, &runs, BLOCK_BYTES)?, self.tensor(&scales.name)?);
        if !entry.is_swizzled && !stored.data_type().is_float() {
            return Ok([codes, gather(stored.into_data(), &runs, 1)?]);
        }
        let mut scales = memory::room(count)?;
        for block in blocks() {
            let place = if entry.is_swizzled { scales::swizzled_place(shape, block) } else { block };
            scales.push(scales::e8m0(&stored, place).ok_or_else(|| {
                self.error(format!("{:?} is not MXFP4: its scale {block} is no power of two", entry.name))
            })?);
        }
        Ok([codes, scales.into()])
    }
}
