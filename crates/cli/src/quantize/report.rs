//! The table of each tensor's error and size.

use indicatif::HumanBytes;
use kernwright::mxfp4::Encoding;
use kernwright_tensor_io::{DataType, Tensor};
use serde_json::json;

use crate::session::Summary;

pub(super) struct Row {
    name: String,
    data_type: DataType,
    shape: Vec<usize>,
    bytes_before: usize,
    bytes_after: usize,
    skipped: Option<String>,
    squared_errors: f64,
    squared_values: f64,
    spoiled_blocks: usize,
    rounded: bool,
}

impl Row {
    /// For a tensor that comes to so many `bytes`.
    pub(super) fn new(tensor: &Tensor<'_>, skipped: Option<&str>, bytes: usize) -> Self {
        Self {
            name: tensor.name().into(),
            data_type: tensor.data_type(),
            shape: tensor.shape().into(),
            bytes_before: tensor.data().len(),
            bytes_after: bytes,
            skipped: skipped.map(Into::into),
            squared_errors: 0.0,
            squared_values: 0.0,
            spoiled_blocks: 0,
            rounded: false,
        }
    }

    /// Adds more `values` with what they decode to, and whether they were rounded to f32 first.
    pub(super) fn add(&mut self, values: &[f32], decoded: &[f32], encoding: Encoding, rounded: bool) {
        self.rounded |= rounded;
        for (values, decoded) in values.chunks(encoding.span()).zip(decoded.chunks(encoding.span())) {
            if decoded[0].is_nan() {
                self.spoiled_blocks += 1;
                continue;
            }
            for (&value, &decoded) in values.iter().zip(decoded) {
                self.squared_errors += f64::from(decoded - value).powi(2);
                self.squared_values += f64::from(value).powi(2);
            }
        }
    }

    /// The norm of the error over that of the values.
    fn error(&self) -> f64 {
        if self.spoiled_blocks > 0 {
            return f64::NAN;
        }
        (self.squared_errors / self.squared_values.max(f64::MIN_POSITIVE)).sqrt()
    }
}

pub(super) fn print(summary: &mut Summary<'_>, rows: &[Row]) {
    let size = |bytes: usize| HumanBytes(bytes as u64).to_string();
    let mut lines = vec![["tensor", "shape", "before", "after", "relative error"].map(String::from)];
    let mut objects = Vec::new();
    for row @ Row { name, data_type, shape, skipped, spoiled_blocks, .. } in rows {
        if row.rounded {
            log::warn!("{name:?} was rounded from {data_type} to f32");
        }
        if *spoiled_blocks > 0 {
            log::warn!("{spoiled_blocks} blocks of {name:?} hold NaN or Inf, and will decode to NaN");
        }
        let outcome = skipped.as_ref().map_or(format!("{:.4}", row.error()), |why| format!("skipped: {why}"));
        lines.push([
            name.escape_debug().to_string(),
            format!("{shape:?}"),
            size(row.bytes_before),
            size(row.bytes_after),
            outcome,
        ]);
        objects.push(json!({
            "name": name, "shape": shape, "bytes_before": row.bytes_before, "bytes_after": row.bytes_after,
            "relative_error": skipped.is_none().then(|| row.error()), "skipped": skipped,
        }));
    }
    let [names, shapes] =
        [0, 1].map(|at| lines.iter().map(|line| line[at].chars().count()).fold(0, usize::max));
    let table = lines.iter().map(|[name, shape, before, after, outcome]| {
        format!("\n  {name:names$}  {shape:shapes$}  {before:>11}  {after:>11}  {outcome}")
    });
    let quantized = rows.iter().filter(|row| row.skipped.is_none()).count();
    let text =
        format!("{quantized} quantised, {} skipped{}", rows.len() - quantized, table.collect::<String>());
    summary.add("tensors", text, objects);
    let before: usize = rows.iter().map(|row| row.bytes_before).sum();
    let after: usize = rows.iter().map(|row| row.bytes_after).sum();
    summary.add("bytes", format_args!("{} to {}", size(before), size(after)), [before, after]);
}
