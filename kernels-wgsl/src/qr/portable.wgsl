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

fn add_column(sum: Four, a: Tile, b: Four) -> Four {
    return fma(a[3], b.wwww, fma(a[2], b.zzzz, fma(a[1], b.yyyy, fma(a[0], b.xxxx, sum))));
}

fn add_product(sum: Tile, a: Tile, b: Tile) -> Tile {
    return Tile(add_column(sum[0], a, b[0]), add_column(sum[1], a, b[1]), add_column(sum[2], a, b[2]), add_column(sum[3], a, b[3]));
}
