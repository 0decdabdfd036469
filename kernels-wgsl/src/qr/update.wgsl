// Applies a panel's reflectors to strips of 64 columns of C, which may be H itself: C -= V (T^T (V^T C)), or the same
// with T.

#include "slices.wgsl"

const STRIP = 64u;

var<workgroup> staged: array<array<Column, 4>, STRIP / 4>;

// How many of this invocation's columns exist, and where each starts. The others repeat the last.
var<private> columns: u32;
var<private> starts: vec4u;

fn four_of_c(index: vec4u) -> Four { return Four(c[index.x], c[index.y], c[index.z], c[index.w]); }

fn fetch_c(start: u32) -> Tile {
    if columns == 0u {
        return Tile();
    }
    let rows = rows_from(start) * args.c_strides_row;
    return Tile(four_of_c(starts.x + rows), four_of_c(starts.y + rows), four_of_c(starts.z + rows), four_of_c(starts.w + rows));
}

fn store_column(start: u32, first: u32, values: Four) {
    let rows = start + quad + SPREAD;
    let index = first + rows * args.c_strides_row;
    if rows.x < at.end_row { c[index.x] = values.x; }
    if rows.y < at.end_row { c[index.y] = values.y; }
    if rows.z < at.end_row { c[index.z] = values.z; }
    if rows.w < at.end_row { c[index.w] = values.w; }
}

fn stage_c(tile: Tile) {
    staged[group][0][quad] = tile[0];
    staged[group][1][quad] = tile[1];
    staged[group][2][quad] = tile[2];
    staged[group][3][quad] = tile[3];
}

fn staged_c(k: u32) -> Tile {
    return Tile(staged[group][0][k], staged[group][1][k], staged[group][2][k], staged[group][3][k]);
}

fn add_term(sum: Tile, k: u32, transposed: bool) -> Tile {
    if transposed {
        return add_product(sum, v_transposed(k), staged_c(k));
    }
    return add_product(sum, Tile(v[0][k][quad], v[1][k][quad], v[2][k][quad], v[3][k][quad]), staged_c(k));
}

// This invocation's tile of the staged V^T C or V C.
fn product(transposed: bool) -> Tile {
    var sum = Tile();
    for (var k = 0u; k < 8u; k += 2u) {
        sum = add_term(add_term(sum, k, transposed), k + 1u, transposed);
    }
    return sum;
}

fn project(own: Place) -> Tile {
    var sum = Tile();
    var coming = fetch_c(at.first_row);
    fetch_v(at.first_row);
    for (var start = own.first_row; start < own.end_row; start += SLICE) {
        stage_v(start);
        stage_c(coming);
        workgroupBarrier();
        fetch_v(start + SLICE);
        coming = fetch_c(start + SLICE);
        if columns > 0u {
            sum += product(true);
        }
        workgroupBarrier();  // the slices have been read
    }
    return sum;
}

fn stage_t(j: u32) {
    let i = quad + SPREAD;
    let index = args.t / REAL_BYTES + at.matrix * WIDTH * WIDTH + select(i * WIDTH + j, j * WIDTH + i, args.transposed == 1u);
    v[j / 8u][j % 8u][quad] = -Four(t[index.x], t[index.y], t[index.z], t[index.w]);
}

// Stages -T^T W, or -T W.
fn multiply_by_t(w: Tile) {
    stage_t(group);
    stage_t(group + 16u);
    stage_c(w);
    workgroupBarrier();
    let y = product(true);
    workgroupBarrier();  // T and W have been read
    stage_c(y);
}

fn subtract(own: Place) {
    for (var start = own.first_row; start < own.end_row; start += SLICE) {
        var tile = fetch_c(start);
        stage_v(start);
        workgroupBarrier();
        fetch_v(start + SLICE);
        if columns > 0u {
            tile += product(false);
            store_column(start, starts.x, tile[0]);
            if columns > 1u { store_column(start, starts.y, tile[1]); }
            if columns > 2u { store_column(start, starts.z, tile[2]); }
            if columns > 3u { store_column(start, starts.w, tile[3]); }
        }
        workgroupBarrier();  // the slice has been read
    }
}

@compute @workgroup_size(THREADS)
fn qr_update(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(id, groups);
    if block >= args.grid_blocks {
        return;
    }
    take_place(block, thread);
    let first = args.first_column + at.strip * STRIP + 4u * group;
    columns = args.end_column - min(first, args.end_column);
    starts = args.c / REAL_BYTES + at.matrix * args.c_strides_matrix + min(first + vec4u(0u, 1u, 2u, 3u), vec4u(args.end_column - 1u)) * args.c_strides_column;
    var w = Tile();
    if args.stages != FINISH {
        w = project(place(block));
    } else if columns > 0u {
        w = gather();
    }
    if args.stages != PROJECT {
        fetch_v(at.first_row);
        multiply_by_t(w);
        subtract(place(block));
    } else if columns > 0u {
        leave(w);
    }
}
