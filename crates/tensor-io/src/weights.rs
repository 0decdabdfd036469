//! Loads 4-bit weights, or a slice of them, in the plain layout.

use std::borrow::Cow;
use std::ops::Range;

use kernwright_mxfp4::{Encoding, Format, Layout, Matrix};

use crate::data_type::Kind;
use crate::slice::{gather, runs};
use crate::{
    DataType, Declaration, Entry, Error, QuantizedEntry, Result, Slice, TensorFile, Values, ggml, listing,
    memory, scales,
};

/// Plain MXFP4 or NVFP4. It borrows from the file where the bytes lie together there.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Weights<'a> {
    /// Its name.
    pub name: String,
    /// The shape of its values, `[.., K]`.
    pub shape: Vec<usize>,
    /// A stack of the matrices that its last two axes make.
    pub matrix: Matrix<'a>,
    /// The scale that the file gives for quantising its input to NVFP4. Of several, it is the largest.
    pub input_scale: Option<f32>,
}

impl Weights<'_> {
    /// How Kernwright stores values of `shape`: as `NAME_blocks` and `NAME_scales`, like gpt-oss, and then any
    /// `NAME_tensor_scales`, one for each row.
    pub fn declare(name: &str, shape: &[usize], encoding: Encoding) -> Result<Vec<Declaration>> {
        let ((&columns, leading), span) = (shape.split_last().unwrap_or((&1, &[])), encoding.span());
        if !columns.is_multiple_of(span) {
            return Err(Error::Tensor(format!(
                "{encoding} needs the last axis of {name:?} to be a multiple of {span}, but it is {columns}"
            )));
        }
        let part = |ending, data_type, last: &[usize]| {
            Declaration::new(&format!("{name}{ending}"), data_type, &[leading, last].concat())
        };
        let mut parts = vec![
            part("_blocks", DataType::U8, &[columns / span, span / 2]),
            part("_scales", DataType::U8, &[columns / span]),
        ];
        parts.extend(encoding.has_tensor_scales().then(|| part("_tensor_scales", DataType::F32, &[])));
        Ok(parts)
    }
}

/// That of plain values of `shape`.
pub(crate) fn format_of(encoding: Encoding, shape: &[usize]) -> Result<Format> {
    let mut extents = shape.iter().rev().copied();
    let (columns, rows) = (extents.next().unwrap_or(0), extents.next().unwrap_or(1));
    Ok(Format::of(encoding, rows, columns, Layout::Plain)?.with_experts(extents.product())?)
}

/// What a name and a slice stand for: one tensor or each expert's, the ranges within each, and the shape that they make.
struct Picked<'a> {
    entries: Vec<QuantizedEntry<'a>>,
    encoding: Encoding,
    within: Vec<Range<usize>>,
    shape: Vec<usize>,
}

/// The parts of [`Weights`].
pub(crate) struct Loaded<'a> {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    encoding: Encoding,
    pub(crate) codes: Cow<'a, [u8]>,
    pub(crate) scales: Cow<'a, [u8]>,
    tensor_scales: Vec<f32>,
}

impl TensorFile {
    /// Loads a `slice` of the 4-bit weights called `name`, touching no other part of the file.
    ///
    /// Where each expert is a tensor of its own, a `*` in `name` stands for the numbers from 0, and stacks them.
    pub fn weights(&self, name: &str, slice: &Slice) -> Result<Weights<'_>> {
        let input_scale = self.input_scale(name, slice)?;
        let Loaded { name, shape, encoding, codes, scales, tensor_scales } = self.load(name, slice, None)?;
        let matrix =
            Matrix::new(format_of(encoding, &shape)?, codes, scales)?.with_tensor_scales(&tensor_scales)?;
        Ok(Weights { name, shape, matrix, input_scale })
    }

    /// [`Weights::input_scale`], without loading the weights.
    pub fn input_scale(&self, name: &str, slice: &Slice) -> Result<Option<f32>> {
        let entries = self.pick(name, slice)?.entries;
        let each = entries.iter().map(|entry| entry.beside.input_scale(self)).collect::<Result<Vec<_>>>()?;
        Ok(each.into_iter().flatten().reduce(f32::max))
    }

    /// With `only`, any other encoding is an error.
    pub(crate) fn load(&self, name: &str, slice: &Slice, only: Option<Encoding>) -> Result<Loaded<'_>> {
        let Picked { entries, encoding, within, shape } = self.pick(name, slice)?;
        if let Some(only) = only.filter(|&only| only != encoding) {
            return Err(self.error(format!("{name:?} is {encoding}, not {only}")));
        }
        let [codes, scales] = if let [only] = &entries[..] {
            self.codes_and_scales(only, &within)?
        } else {
            let elements = shape.iter().product::<usize>();
            let mut stack = [memory::room(elements / 2)?, memory::room(elements / encoding.span())?];
            for entry in &entries {
                let parts = self.codes_and_scales(entry, &within)?;
                stack.iter_mut().zip(parts).for_each(|(all, own)| all.extend_from_slice(&own));
            }
            stack.map(Cow::Owned)
        };
        let (mut tensor_scales, axes) = (Vec::new(), within.len() - 1);
        for entry in entries.iter().filter(|_| encoding.has_tensor_scales()) {
            let own =
                entry.beside.tensor_scales(self, &self.values_of(entry)?.shape[..axes], &within[..axes])?;
            memory::reserve(&mut tensor_scales, own.len())?;
            tensor_scales.extend(own);
        }
        let name = self.quantized_entry(name).map_or(name, |entry| entry.name).into();
        Ok(Loaded { name, shape, encoding, codes, scales, tensor_scales })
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

    /// The bias of those experts and rows of the weights that [`weights`](Self::weights) loads, if they have one.
    pub fn bias(&self, name: &str, slice: &Slice) -> Result<Option<Vec<f32>>> {
        let Picked { entries, within, .. } = self.pick(name, slice)?;
        if !entries.is_empty() && entries.iter().all(|weights| self.bias_entry(weights.name).is_none()) {
            return Ok(None);
        }
        let (axes, mut picked) = (within.len() - 1, Vec::new());
        for weights in &entries {
            let (name, rows) = (weights.name, &self.values_of(weights)?.shape[..axes]);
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
            let &Values { encoding, ref shape } = self.values_of(&entry)?;
            let within = slice.ranges(name, shape, encoding.span())?;
            return Ok(Picked { entries: vec![entry], encoding, shape: lengths(&within), within });
        }
        let missing = |name: &str| self.error(format!("it has no 4-bit tensor {name:?}"));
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
        let &Values { encoding, ref shape } = self.values_of(&first)?;
        let ranges = slice.ranges(name, &[&[count], &shape[..]].concat(), encoding.span())?;
        let entries = ranges[0].clone().map(expert).collect::<Result<Vec<_>>>()?;
        for other in &entries {
            if self.values_of(other)? != self.values_of(&first)? {
                return Err(
                    self.error(format!("{:?} and {:?} differ in shape or format", first.name, other.name))
                );
            }
        }
        Ok(Picked { entries, encoding, within: ranges[1..].into(), shape: lengths(&ranges) })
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

    fn values_of<'a>(&self, entry: &'a QuantizedEntry<'_>) -> Result<&'a Values> {
        let refusal = |format| self.error(format!("{:?} is {format}, not MXFP4 or NVFP4", entry.name));
        entry.values.as_ref().map_err(refusal)
    }

    fn codes_and_scales(
        &self,
        entry: &QuantizedEntry<'_>,
        ranges: &[Range<usize>],
    ) -> Result<[Cow<'_, [u8]>; 2]> {
        let values = self.values_of(entry)?;
        let (span, mut runs) = (values.encoding.span(), runs(&values.shape, ranges));
        runs.iter_mut().for_each(|run| *run = run.start / span..run.end / span);
        let (spans, count) = (|| runs.iter().cloned().flatten(), runs.iter().map(Range::len).sum::<usize>());
        let stored = self.tensor(&entry.parts[0].name)?.into_data();
        if let Kind::Ggml(number) = entry.parts[0].data_type.0
            && let Some(blocks) = ggml::Blocks::of(number)
        {
            let (mut codes, mut scales) = (memory::room(count * span / 2)?, memory::room(count)?);
            spans().for_each(|span| codes.extend(blocks.plain_codes(&stored, span)));
            scales.extend(spans().map(|span| blocks.scale(&stored, span)));
            return Ok([codes.into(), scales.into()]);
        }
        let (codes, stored) = (gather(stored, &runs, span / 2)?, self.tensor(&entry.parts[1].name)?);
        if !entry.is_swizzled && !stored.data_type().is_float() {
            return Ok([codes, gather(stored.into_data(), &runs, 1)?]);
        }
        let (mut scales, shape) = (memory::room(count)?, values.scales_shape());
        for span in spans() {
            let place = if entry.is_swizzled { scales::swizzled_place(&shape, span) } else { span };
            scales.push(scales::byte(&stored, place).ok_or_else(|| {
                self.error(format!("{:?} is not MXFP4: its scale {span} is no power of two", entry.name))
            })?);
        }
        Ok([codes, scales.into()])
    }
}
