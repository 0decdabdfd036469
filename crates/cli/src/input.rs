//! Finds the tensor that a command is to work on, in a file or at random.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kernwright::mxfp4::Element;
use kernwright_conformance::random;
use kernwright_tensor_io::{DataType, Entry, Tensor, TensorFile};

use crate::extents::Extents;
use crate::session::Usage;

/// The most names that a message lists.
const LISTED: usize = 8;
/// The most empty matrices or rows in a tensor. They take no bytes of a file, but each takes time.
const MOST_EMPTY: usize = 1 << 24;

/// A command's one input.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// An npy, npz, safetensors, GGUF, CSV or Matrix Market file, or a checkpoint's folder
    #[arg(required_unless_present = "random", conflicts_with = "random")]
    input: Option<PathBuf>,
    /// The tensor to take, where the file holds several
    #[arg(long, value_name = "NAME", conflicts_with = "random")]
    tensor: Option<String>,
    /// Use normal random values of this shape, such as 64x256x256, instead of a file
    #[arg(long, value_name = "SHAPE")]
    random: Option<Extents>,
}

impl Source {
    pub(crate) fn open(&self, output: Option<&PathBuf>) -> Result<Option<TensorFile>> {
        self.input.as_ref().map(|path| open(path, output)).transpose()
    }

    pub(crate) fn names_a_tensor(&self) -> bool {
        self.tensor.is_some()
    }

    /// Its tensor, where `file` is what it opened.
    pub(crate) fn tensor<'a>(&self, file: &'a Option<TensorFile>) -> Result<Tensor<'a>> {
        let Some(file) = file else {
            let values = Values::random(self.random.as_ref().map_or(&[], |extents| &extents.0), 0)?;
            return Ok(Tensor::new(
                &values.name,
                DataType::F32,
                &values.shape,
                bytemuck::pod_collect_to_vec(&values.data),
            )?);
        };
        select(file, self.tensor.as_deref())
    }
}

/// Opens an input, which the command's `output` must not replace.
pub(crate) fn open(path: &Path, output: Option<&PathBuf>) -> Result<TensorFile> {
    let (file, target) = (TensorFile::open(path)?, output.and_then(|output| output.canonicalize().ok()));
    if let Some(shard) =
        file.shards().iter().find(|shard| target.is_some() && shard.path.canonicalize().ok() == target)
    {
        bail!(Usage(format!(
            "the output would replace the input {}; choose another name",
            shard.path.display()
        )));
    }
    file.entries().iter().try_for_each(|entry| expect_few_empty(&entry.name, &entry.shape))?;
    Ok(file)
}

fn expect_few_empty(name: &str, shape: &[usize]) -> Result<()> {
    let leading = shape.iter().take_while(|&&extent| extent > 0);
    let count = leading.fold(1usize, |count, &extent| count.saturating_mul(extent));
    ensure!(
        !shape.contains(&0) || count <= MOST_EMPTY,
        "{name:?} of shape {shape:?} is {count} times nothing, and the limit is {MOST_EMPTY}"
    );
    Ok(())
}

/// The tensor called `name`, or else the file's only matrix. It is never a part of quantised weights.
pub(crate) fn select<'a>(file: &'a TensorFile, name: Option<&str>) -> Result<Tensor<'a>> {
    let (matrices, parts) = (matrices(file), quantized_parts(file));
    let name = match (name, file.entries()) {
        (None, [only]) => Some(&*only.name),
        // If all that it has is quantised, that is the thing to say.
        (None, _) if matrices.is_empty() => parts.keys().min().copied(),
        _ => name,
    };
    let owner = |name| match file.entry(name) {
        Some(_) => file.quantized_entry(parts.get(name)?),
        None => file.quantized_entry(name),
    };
    if let Some(weights) = name.and_then(owner) {
        let (path, own) = (file.path().display(), weights.name);
        match weights.values.map(|values| values.encoding) {
            Ok(encoding) => {
                bail!(
                    "{own:?} of {path} is quantised to {encoding}; `kernwright dequantize` gives its values"
                )
            }
            Err(format) => {
                bail!("{own:?} of {path} is quantised ({format}), and its bytes are not its values")
            }
        }
    }
    Ok(match name {
        Some(name) if file.entry(name).is_some() => file.tensor(name)?,
        _ => file.tensor(pick(file, &matrices, name, "matrix of real numbers")?)?,
    })
}

/// As [`select`], for an operand that may be a vector. The tensor `taken` of the file `other` is the operand before it,
/// and serves twice only if it is named or there is nothing else.
pub(crate) fn select_beside<'a>(
    file: &'a TensorFile,
    name: Option<&str>,
    other: &TensorFile,
    taken: &str,
) -> Result<Tensor<'a>> {
    let is_shared = is_same(file, other);
    let mut rest = plain(file, |entry| {
        (entry.data_type.is_real() || entry.data_type.is_complex()) && !entry.shape.is_empty()
    });
    rest.retain(|&name| !is_shared || name != taken);
    if name.is_some() || rest.is_empty() {
        return select(file, name);
    }
    match plain(file, |entry| is_inexact(entry.data_type) && entry.shape.len() >= 2)[..] {
        [matrix] if !is_shared && rest.len() > 1 => {
            log::warn!("{matrix:?} is taken from {}; --tensor names another", file.path().display());
            Ok(file.tensor(matrix)?)
        }
        _ => Ok(file.tensor(pick(file, &rest, None, "tensor")?)?),
    }
}

pub(crate) fn is_same(file: &TensorFile, other: &TensorFile) -> bool {
    file.path().canonicalize().ok() == other.path().canonicalize().ok()
}

/// For each tensor that is a part of quantised weights, the name of their codes.
pub(crate) fn quantized_parts(file: &TensorFile) -> HashMap<&str, &str> {
    let mut parts = HashMap::new();
    for weights in file.quantized() {
        parts.extend(weights.parts.iter().map(|&part| (&*part.name, &*weights.parts[0].name)));
    }
    parts
}

/// The names of the tensors that are `wanted`, and no part of quantised weights.
pub(crate) fn plain(file: &TensorFile, wanted: impl Fn(&Entry) -> bool) -> Vec<&str> {
    let parts = quantized_parts(file);
    let entries = file.entries().iter().filter(|entry| wanted(entry) && !parts.contains_key(&*entry.name));
    entries.map(|entry| &*entry.name).collect()
}

/// A tensor of real numbers.
pub(crate) struct Values {
    pub(crate) name: String,
    pub(crate) shape: Vec<usize>,
    pub(crate) data: Vec<f32>,
    is_random: bool,
}

impl Values {
    pub(crate) fn random(shape: &[usize], seed: u64) -> Result<Self> {
        let count = shape.iter().product();
        expect_few_empty("random", shape)?;
        expect_room::<f32>(count)?;
        Ok(Self {
            name: "random".into(),
            shape: shape.into(),
            data: random::normal(count, seed),
            is_random: true,
        })
    }

    /// The tensor that [`select`] finds.
    pub(crate) fn read(file: &TensorFile, name: Option<&str>) -> Result<Self> {
        Self::of(&select(file, name)?)
    }

    pub(crate) fn of(tensor: &Tensor<'_>) -> Result<Self> {
        let (data, rounded) = tensor.to_f32()?;
        if rounded {
            log::warn!("{:?} was rounded from {} to f32", tensor.name(), tensor.data_type());
        }
        Ok(Self { name: tensor.name().into(), shape: tensor.shape().into(), data, is_random: false })
    }

    /// The rows that all axes but the last make, and the last's extent.
    pub(crate) fn as_rows(&self) -> Result<[usize; 2]> {
        let (&columns, leading) =
            self.shape.split_last().with_context(|| format!("{:?} is a single number", self.name))?;
        Ok([leading.iter().product(), columns])
    }

    /// Its rows, which must have the `columns` of some weights.
    pub(crate) fn rows_of(&self, columns: usize) -> Result<usize> {
        let ([rows, own], Self { name, shape, .. }) = (self.as_rows()?, self);
        ensure!(own == columns, "{name:?} of shape {shape:?} does not fit weights whose K is {columns}");
        Ok(rows)
    }

    /// Its shape, with another last extent.
    pub(crate) fn with_columns(&self, columns: usize) -> Vec<usize> {
        [&self.shape[..self.shape.len().saturating_sub(1)], &[columns]].concat()
    }

    /// Its values as `T`, with a warning if that changes any that came from a file.
    pub(crate) fn narrow<T: Element>(&self) -> Vec<T> {
        let narrow: Vec<_> = self.data.iter().map(|&x| T::nearest(x)).collect();
        let differs = |(&narrow, &wide): (&T, &f32)| wide.is_finite() && narrow.into() != wide;
        if !self.is_random && narrow.iter().zip(&self.data).any(differs) {
            log::warn!("{:?} was rounded to {}", self.name, T::TYPE);
        }
        narrow
    }
}

/// Fails with a message, where allocating `count` values would abort.
pub(crate) fn expect_room<T>(count: usize) -> Result<()> {
    Vec::<T>::new().try_reserve_exact(count).map_err(|_| anyhow!("{count} values do not fit in memory"))
}

/// Whether it holds floats, real or complex.
fn is_inexact(data_type: DataType) -> bool {
    data_type.is_float() || data_type.is_complex()
}

/// The names of a file's tensors with two axes or more: those of floats, or if there are none, those of integers.
pub(crate) fn matrices(file: &TensorFile) -> Vec<&str> {
    let of = |is_wanted: fn(DataType) -> bool| {
        plain(file, |entry| is_wanted(entry.data_type) && entry.shape.len() >= 2)
    };
    Some(of(is_inexact)).filter(|floats| !floats.is_empty()).unwrap_or_else(|| of(DataType::is_real))
}

/// The candidate called `name`, or else the only one.
pub(crate) fn pick<'a>(
    file: &TensorFile,
    candidates: &[&'a str],
    name: Option<&str>,
    kind: &str,
) -> Result<&'a str> {
    let path = file.path().display();
    // Names that contain what was asked for come first: it is often just a prefix that is missing.
    let mut names = candidates.to_vec();
    names.sort_by_key(|candidate| !name.is_some_and(|name| candidate.contains(name)));
    match (name, candidates) {
        (_, []) => bail!("{path} holds no {kind}"),
        (None, [only]) => Ok(only),
        (None, _) => {
            Err(Usage(format!("{path} holds several tensors; choose one with --tensor{}", listing(&names)))
                .into())
        }
        (Some(name), _) => (candidates.iter().copied().find(|&candidate| candidate == name))
            .with_context(|| format!("{path} has no {kind} called {name:?}; it has{}", listing(&names))),
    }
}

/// The end of a message that lists the first few `lines`.
pub(crate) fn listing(lines: &[impl AsRef<str>]) -> String {
    let shown = lines.iter().take(LISTED).map(|line| format!("\n  {}", line.as_ref().escape_debug()));
    let more = lines.len().checked_sub(LISTED + 1).map(|more| format!("\n  and {} more", more + 1));
    lines.first().map(|_| ":".to_owned()).into_iter().chain(shown).chain(more).collect()
}
