// Products with a panel's V, a K-slice of 32 rows at a time, in workgroups of 128 invocations.
//
// A slice is [column][8] of vectors, each with every eighth row. An invocation makes a 4 x 4 tile: every eighth row
// from its `quad`, of four neighbouring columns. In a dispatch with both stages a panel is one chunk. Otherwise the
// first leaves each chunk's share of V^T C in scratch, for the second to add up.

#include "portable.wgsl"

const SLICE = 32u;
const SPREAD = vec4u(0u, 8u, 16u, 24u);

// The last is padding.
alias Column = array<Four, 9>;

// [reflector / 8][reflector % 8]
var<workgroup> v: array<array<Column, 8>, 4>;

// No barrier may depend on this: WGSL takes every private variable to differ among invocations.
var<private> at: Place;
var<private> quad: u32;
var<private> group: u32;
var<private> first_share: u32;
// Two reflectors of the next slice, as they are stored.
var<private> next: array<Four, 2>;

fn take_place(block: u32, thread: u32) {
    at = place(block);
    // Neighbouring invocations read the same V, which halves the work of an H100's shared memory.
    quad = thread / 2u % 8u;
    group = thread / 16u % 8u * 2u + thread % 2u;
    first_share = args.shares / REAL_BYTES + (block - at.chunk) * 16u * THREADS + thread;
}

// Rows beyond the end repeat the last, and meet zeros in V.
fn rows_from(start: u32) -> vec4u { return min(start + quad + SPREAD, vec4u(at.end_row - 1u)); }

fn stored_v(start: u32, reflector: u32) -> Four {
    if reflector >= args.reflectors {
        return Four();
    }
    let index = entry(at.matrix, 0u, args.grid_top + reflector) + rows_from(start) * args.grid_strides_row;
    return Four(h[index.x], h[index.y], h[index.z], h[index.w]);
}

fn fetch_v(start: u32) { next = array(stored_v(start, group), stored_v(start, group + 16u)); }

fn at_edge(start: u32, reflector: u32, stored: Four) -> Four {
    let rows = start + quad + SPREAD;
    let diagonal = vec4u(args.grid_top + reflector);
    let implied = select(Four(), Four(select(ZERO, ONE, reflector < args.reflectors)), rows == diagonal);
    return select(implied, stored, (rows > diagonal) & (rows < vec4u(at.end_row)));
}

fn stage_v(start: u32) {
    if start == args.grid_top || start + SLICE > at.end_row {
        next = array(at_edge(start, group, next[0]), at_edge(start, group + 16u, next[1]));
    }
    v[group / 8u][group % 8u][quad] = next[0];
    v[group / 8u + 2u][group % 8u][quad] = next[1];
}

// The k-th tile in this invocation's rows of the staged V^T.
fn v_transposed(k: u32) -> Tile { return transpose(Tile(v[0][quad][k], v[1][quad][k], v[2][quad][k], v[3][quad][k])); }

fn share_index(chunk: u32, column: u32) -> vec4u { return first_share + (16u * chunk + 4u * column + vec4u(0u, 1u, 2u, 3u)) * THREADS; }

fn leave_column(column: u32, sum: Four) {
    let index = share_index(at.chunk, column);
    shares[index.x] = sum.x;
    shares[index.y] = sum.y;
    shares[index.z] = sum.z;
    shares[index.w] = sum.w;
}

fn leave(sum: Tile) {
    leave_column(0u, sum[0]);
    leave_column(1u, sum[1]);
    leave_column(2u, sum[2]);
    leave_column(3u, sum[3]);
}

fn share(chunk: u32, column: u32) -> Four {
    let index = share_index(chunk, column);
    return Four(shares[index.x], shares[index.y], shares[index.z], shares[index.w]);
}

fn gather() -> Tile {
    var sum = Tile();
    for (var chunk = 0u; chunk < args.unsummed; chunk++) {
        sum += Tile(share(chunk, 0u), share(chunk, 1u), share(chunk, 2u), share(chunk, 3u));
    }
    return sum;
}
