//! Cuts a stack of weights to fit wgpu's bindings, which may hold only some of the experts, or only a band of one's rows.

use gpu_core::{Capabilities, Result, pieces};

use super::planner::{EpilogueScalars, Stack};
use super::sorted::Product;
use crate::kernels::{Encoded, bands, most_items};
use crate::portable::expect_short_products;

gpu_core::arguments! {
    /// What kernels-wgsl/src/experts/grouped.wgsl needs to know of a band and of the groups.
    pub(super) struct Grouping {
        first_row: usize,
        all_rows: usize,
        /// The experts whose weights this launch has.
        experts: usize,
        first_expert: usize,
        group_count: usize,
        /// The bytes from one expert's codes to the next's.
        codes_stride: usize,
        scales_stride: usize,
        /// The consecutive rows of C that come from one row of A.
        fan_out: usize,
        epilogue: EpilogueScalars,
    }
}

/// The weights of one dispatch.
pub(super) struct Band {
    pub(super) weights: Encoded,
    pub(super) rows: usize,
    pub(super) grouping: Grouping,
}

pub(super) fn bands_of(product: &Product, caps: &Capabilities) -> Result<Vec<Band>> {
    let Stack { format, weights, epilogue, .. } = product.stack;
    expect_short_products(caps, format.blocks())?;
    let (one, mut all) = (format.with_experts(1)?, Vec::new());
    for experts in pieces(0..format.experts(), most_items(caps, one.codes_bytes())) {
        all.extend(bands(caps, [one]).map(|band| Band {
            weights: weights.band(format, &experts, &band),
            rows: band.len(),
            grouping: Grouping {
                first_row: band.start,
                all_rows: format.rows(),
                experts: experts.len(),
                first_expert: experts.start,
                group_count: product.groups.count(),
                codes_stride: one.codes_bytes(),
                scales_stride: one.scales_bytes(),
                fan_out: product.fan_out,
                epilogue,
            },
        }));
    }
    Ok(all)
}
