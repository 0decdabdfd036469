//! Shapes as the options spell them.

use std::str::FromStr;

use anyhow::Result;

use crate::session::Usage;

/// Extents written as `64x256x256`.
#[derive(Clone, Debug)]
pub(crate) struct Extents(pub(crate) Vec<usize>);

impl FromStr for Extents {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let extents: Result<Vec<usize>, _> = text.split(['x', 'X']).map(str::parse).collect();
        let extents = extents.map_err(|_| "write whole numbers joined by x, such as 64x256x256")?;
        let count = extents.iter().try_fold(1usize, |count, &extent| count.checked_mul(extent.max(1)));
        count
            .filter(|&count| count <= isize::MAX as usize / size_of::<f64>())
            .ok_or("that is more than memory can hold")?;
        Ok(Self(extents))
    }
}

/// The three extents of each of `shapes`, which `form` describes.
pub(crate) fn triples(shapes: &[Extents], form: &str) -> Result<Vec<[usize; 3]>> {
    let triple =
        |shape: &Extents| <[usize; 3]>::try_from(&shape.0[..]).ok().filter(|extents| !extents.contains(&0));
    let triples: Option<_> = shapes.iter().map(triple).collect();
    Ok(triples.ok_or_else(|| Usage(format!("--shape takes {form}, each at least 1")))?)
}
