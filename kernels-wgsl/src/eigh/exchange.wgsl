// Where the parts of a matrix's exchange start.

#include "common.wgsl"

const TILE = 64u;
const PANEL = 32u;
const SQUARES = 2u * PANEL;
const RECORD = SQUARES + 1u;

fn padded_rows() -> u32 { return args.layout_blocks * TILE; }
fn exchange_of(matrix: u32) -> u32 { return args.exchange / REAL_BYTES + matrix * args.layout_stride; }
fn column_of(matrix: u32, pivot: u32) -> u32 { return exchange_of(matrix) + pivot % 2u * padded_rows(); }
fn products_of(matrix: u32, block: u32) -> u32 { return exchange_of(matrix) + args.layout_products + block * padded_rows(); }
fn forms_of(matrix: u32) -> u32 { return exchange_of(matrix) + args.layout_forms; }

fn record_of(matrix: u32, pivot: u32, block: u32) -> u32 {
    return exchange_of(matrix) + args.layout_records + (pivot % 2u * args.layout_blocks + block) * RECORD;
}
