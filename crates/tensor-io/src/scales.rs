//! The ways in which checkpoints store scales: as bytes or, in MXFP4, as floats; and in rows or swizzled.

use crate::Tensor;

/// The rows and columns of a tile of swizzled scales, and the rows of each of its four bands.
const TILE_ROWS: usize = 128;
const TILE_COLUMNS: usize = 4;
const BAND_ROWS: usize = 32;

const F64_FRACTION_BITS: u32 = 52;
const F64_BIAS: i64 = 1023;
const E8M0_BIAS: i64 = 127;

/// Scale number `place` of `stored` as a byte, unless it is a float that has no form in E8M0.
pub(crate) fn byte(stored: &Tensor<'_>, place: usize) -> Option<u8> {
    let (data_type, size) = (stored.data_type(), stored.data_type().size());
    let bytes = &stored.data()[place * size..][..size];
    if !data_type.is_float() {
        return Some(bytes[0]);
    }
    match data_type.reader()?(bytes) {
        scale if scale.is_nan() => Some(u8::MAX),
        // Writers that shift the byte into a float's exponent turn 2^-127 into zero.
        0.0 => Some(0),
        scale => {
            // A sign makes the exponent too large.
            let exponent = (scale.to_bits() >> F64_FRACTION_BITS) as i64 - F64_BIAS;
            let byte = u8::try_from(exponent + E8M0_BIAS).ok()?;
            (byte < u8::MAX && scale.to_bits().trailing_zeros() >= F64_FRACTION_BITS).then_some(byte)
        }
    }
}

/// The rows and the scales in a row of each matrix of scales of `shape`.
fn extents(shape: &[usize]) -> (usize, usize) {
    let mut from_last = shape.iter().rev().copied();
    let columns = from_last.next().unwrap_or(0);
    (from_last.next().unwrap_or(1), columns)
}

/// How many scales of `shape` there are once they are swizzled: each matrix's are padded to whole tiles.
pub(crate) fn swizzled_count(shape: &[usize]) -> Option<usize> {
    let (rows, columns) = extents(shape);
    let each = rows.next_multiple_of(TILE_ROWS).checked_mul(columns.next_multiple_of(TILE_COLUMNS))?;
    shape.iter().rev().skip(2).try_fold(each, |count, &extent| count.checked_mul(extent))
}

/// Where scale number `block` of `shape` lies in the layout of NVIDIA's block-scaled products. Tiles follow each other
/// along the rows, and within a tile the four bands are side by side.
pub(crate) fn swizzled_place(shape: &[usize], block: usize) -> usize {
    let (rows, columns) = extents(shape);
    let (matrix, row, column) = (block / columns / rows, block / columns % rows, block % columns);
    let tile_row = matrix * rows.div_ceil(TILE_ROWS) + row / TILE_ROWS;
    let tile = tile_row * columns.div_ceil(TILE_COLUMNS) + column / TILE_COLUMNS;
    let (band, row_in_band) = (row % TILE_ROWS / BAND_ROWS, row % BAND_ROWS);
    (tile * TILE_ROWS + row_in_band * (TILE_ROWS / BAND_ROWS) + band) * TILE_COLUMNS + column % TILE_COLUMNS
}
