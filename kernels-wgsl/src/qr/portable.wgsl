// What the QR kernels share. They work in H, in storage, on matrices of any height.
//
// A workgroup works on one strip of columns and one chunk of rows, from row `top` down. Sums over chunks pass
// through scratch and are added in order.

#include "../dense/real.wgsl"

// The most reflectors in a block of them.
const WIDTH = 32u;

alias Four = vec4<real>;
alias Tile = mat4x4<real>;

// The part of a matrix that this workgroup has.
struct Place {
    matrix: u32,
    strip: u32,
    chunk: u32,
    first_row: u32,
    end_row: u32,
}

fn place(block: u32) -> Place {
    let chunk = block % args.grid_chunks;
    let first_row = args.grid_top + chunk * args.grid_chunk_rows;
    let strip = block / args.grid_chunks;
    return Place(strip / args.grid_strips, strip % args.grid_strips, chunk, first_row, min(first_row + args.grid_chunk_rows, args.grid_m));
}

// The index in `h` of an entry.
fn entry(matrix: u32, row: u32, column: u32) -> u32 {
    return args.h / REAL_BYTES + matrix * args.grid_strides_matrix + row * args.grid_strides_row + column * args.grid_strides_column;
}

// sum + left right, for a column and then for a tile. No name here may be a binding's, which windows.rs would rewrite.
fn add_column(sum: Four, left: Tile, right: Four) -> Four {
    return fma(left[3], right.wwww, fma(left[2], right.zzzz, fma(left[1], right.yyyy, fma(left[0], right.xxxx, sum))));
}

fn add_product(sum: Tile, left: Tile, right: Tile) -> Tile {
    return Tile(add_column(sum[0], left, right[0]), add_column(sum[1], left, right[1]), add_column(sum[2], left, right[2]), add_column(sum[3], left, right[3]));
}
