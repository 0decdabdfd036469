// Applies a panel's block reflector to the columns after it: C -= V (T^T (V^T C)). The first stage
// leaves each chunk's share of V^T C in scratch, and the second does the rest.

const PROJECT = 0u;

struct Arguments {
    h: u32, t: u32, shares: u32,
    m: u32, n: u32, matrix_stride: u32, row_stride: u32, column_stride: u32,
    chunk_rows: u32, first_chunk: u32, chunks: u32, strips: u32, blocks: u32,
    first_column: u32, reflectors: u32, stage: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> h: array<f32>;
// [matrix][column][row]
@group(0) @binding(2) var<storage, read_write> t: array<f32>;
// [matrix][strip][chunk][column][reflector]
@group(0) @binding(3) var<storage, read_write> shares: array<f32>;

// Each product here is left^T right, summed over the first index.
var<workgroup> left: array<array<f32, WIDTH + 1u>, WIDTH>;
var<workgroup> right: array<array<f32, WIDTH + 1u>, WIDTH>;

// Rows lane, lane + 8, lane + 16 and lane + 24 of the product, in one column.
fn product(lane: u32, column: u32) -> vec4f {
    var sum = vec4f();
    for (var i = 0u; i < WIDTH; i++) {
        sum += vec4f(left[i][lane], left[i][lane + 8u], left[i][lane + 16u], left[i][lane + 24u]) * right[i][column];
    }
    return sum;
}

fn v_entry(at: Place, row: u32, reflector: u32) -> f32 {
    let diagonal = args.first_column + reflector;
    if reflector < args.reflectors && row > diagonal && row < at.end_row {
        return h[entry(at.matrix, row, diagonal)];
    }
    return f32(row == diagonal);
}

@compute @workgroup_size(THREADS)
fn qr_update(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.blocks {
        return;
    }
    let at = place(block);
    let own = thread / LANES;
    let lane = thread % LANES;
    let column = args.first_column + (at.strip + 1u) * WIDTH + own;
    let first_share = args.shares / 4u + ((block - at.chunk) * WIDTH + own) * WIDTH;
    let first_row = max(at.first_row, args.first_column);

    if args.stage == PROJECT {
        var total = vec4f();
        for (var start = first_row; start < at.end_row; start += WIDTH) {
            for (var i = lane; i < WIDTH; i += LANES) {
                left[i][own] = v_entry(at, start + i, own);
                right[i][own] = 0f;
                if column < args.n && start + i < at.end_row {
                    right[i][own] = h[entry(at.matrix, start + i, column)];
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
        var sum = 0f;
        for (var chunk = 0u; chunk < args.chunks; chunk++) {
            sum += shares[first_share + chunk * WIDTH * WIDTH + i];
        }
        right[i][own] = sum;
        left[i][own] = t[args.t / 4u + (at.matrix * WIDTH + own) * WIDTH + i];
    }
    workgroupBarrier();
    let y = product(lane, own);
    workgroupBarrier();  // V^T C has been read, and T^T V^T C takes its place
    for (var k = 0u; k < 4u; k++) {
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
            if column < args.n && row < at.end_row {
                h[entry(at.matrix, row, column)] -= change[k];
            }
        }
        workgroupBarrier();  // the tile has been read
    }
}
