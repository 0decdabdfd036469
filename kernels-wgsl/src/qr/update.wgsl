// Applies a panel's reflectors to columns of C: C -= V Y. The first stage leaves each chunk's share of W = V^T C
// in scratch, and the second does the rest.
//
// While factoring, C is H itself and Y = T^T W. Otherwise there is no T: one more strip, the last, makes V^T V,
// from which Y follows a reflector at a time, in either order.

const PROJECT = 0u;
const BY_T = 0u;
const FORWARDS = 1u;

struct Arguments {
    h: u32, t: u32, shares: u32, c: u32,
    m: u32, n: u32, matrix_stride: u32, row_stride: u32, column_stride: u32,
    chunk_rows: u32, first_chunk: u32, chunks: u32, strips: u32, blocks: u32,
    first_column: u32, reflectors: u32, stage: u32,
    c_matrix: u32, c_row: u32, c_column: u32, first_c_column: u32, c_columns: u32, order: u32, tau_stride: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> h: array<real>;
// [matrix][column][row], or tau.
@group(0) @binding(2) var<storage, read_write> t: array<real>;
// [matrix][strip][chunk][column][reflector]
@group(0) @binding(3) var<storage, read_write> shares: array<real>;
@group(0) @binding(4) var<storage, read_write> c: array<real>;

// Each product here is left^T right, summed over the first index.
var<workgroup> left: array<array<real, WIDTH + 1u>, WIDTH>;
var<workgroup> right: array<array<real, WIDTH + 1u>, WIDTH>;

// Rows lane, lane + 8, lane + 16 and lane + 24 of the product, in one column.
fn product(lane: u32, column: u32) -> vec4<real> {
    var sum = vec4<real>();
    for (var i = 0u; i < WIDTH; i++) {
        sum += vec4(left[i][lane], left[i][lane + 8u], left[i][lane + 16u], left[i][lane + 24u]) * right[i][column];
    }
    return sum;
}

fn v_entry(at: Place, row: u32, reflector: u32) -> real {
    let diagonal = args.first_column + reflector;
    if reflector < args.reflectors && row > diagonal && row < at.end_row {
        return h[entry(at.matrix, row, diagonal)];
    }
    return select(ZERO, ONE, row == diagonal);
}

fn gathered(first: u32) -> real {
    var sum = ZERO;
    for (var chunk = 0u; chunk < args.chunks; chunk++) {
        sum += shares[first + chunk * WIDTH * WIDTH];
    }
    return sum;
}

// Replaces one column of W by that of Y.
fn weigh_in_turn(matrix: u32, column: u32) {
    let forwards = args.order == FORWARDS;
    for (var step = 0u; step < args.reflectors; step++) {
        let j = select(args.reflectors - 1u - step, step, forwards);
        var sum = right[j][column];
        for (var i = select(j + 1u, 0u, forwards); i < select(args.reflectors, j, forwards); i++) {
            sum -= left[i][j] * right[i][column];
        }
        right[j][column] = t[args.t / REAL_BYTES + matrix * args.tau_stride + args.first_column + j] * sum;
    }
    for (var j = args.reflectors; j < WIDTH; j++) {
        right[j][column] = ZERO;
    }
}

@compute @workgroup_size(THREADS)
fn qr_update(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    let at = place(block);
    let is_gram = args.order != BY_T && at.strip == args.strips - 1u;
    if block >= args.blocks || (is_gram && args.stage != PROJECT) {
        return;
    }
    let own = thread / LANES;
    let lane = thread % LANES;
    let column = args.first_c_column + at.strip * WIDTH + own;
    let first_c = args.c / REAL_BYTES + at.matrix * args.c_matrix + column * args.c_column;
    let first_share = args.shares / REAL_BYTES + ((block - at.chunk) * WIDTH + own) * WIDTH;
    let first_row = max(at.first_row, args.first_column);

    if args.stage == PROJECT {
        var total = vec4<real>();
        for (var start = first_row; start < at.end_row; start += WIDTH) {
            for (var i = lane; i < WIDTH; i += LANES) {
                left[i][own] = v_entry(at, start + i, own);
                right[i][own] = select(ZERO, left[i][own], is_gram);
                if !is_gram && column < args.c_columns && start + i < at.end_row {
                    right[i][own] = c[first_c + (start + i) * args.c_row];
                }
            }
            workgroupBarrier();
            total += product(lane, own);
            workgroupBarrier();  // the tiles have been read
        }
        for (var k = 0u; k < 4u; k++) {
            shares[first_share + at.chunk * WIDTH * WIDTH + lane + LANES * k] = total[k];
        }
        return;
    }

    for (var i = lane; i < WIDTH; i += LANES) {
        right[i][own] = gathered(first_share + i);
        if args.order == BY_T {
            left[i][own] = t[args.t / REAL_BYTES + (at.matrix * WIDTH + own) * WIDTH + i];
        } else {
            left[i][own] = gathered(first_share + (args.strips - 1u - at.strip) * args.chunks * WIDTH * WIDTH + i);
        }
    }
    workgroupBarrier();
    var y = vec4<real>();
    if args.order == BY_T {
        y = product(lane, own);
    } else if thread < WIDTH {
        weigh_in_turn(at.matrix, thread);
    }
    workgroupBarrier();  // W has been read, and Y takes its place
    for (var k = 0u; k < 4u && args.order == BY_T; k++) {
        right[lane + LANES * k][own] = y[k];
    }
    for (var start = first_row; start < at.end_row; start += WIDTH) {
        for (var i = lane; i < WIDTH; i += LANES) {
            left[own][i] = v_entry(at, start + i, own);
        }
        workgroupBarrier();
        let change = product(lane, own);
        for (var k = 0u; k < 4u; k++) {
            let row = start + lane + LANES * k;
            if column < args.c_columns && row < at.end_row {
                c[first_c + row * args.c_row] -= change[k];
            }
        }
        workgroupBarrier();  // the tile has been read
    }
}
