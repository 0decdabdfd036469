// Factors a panel of up to 32 columns and makes its T.
//
// Step s finishes reflector s - 1 from the sums of the step before and applies it; then it sums, over
// this workgroup's rows, the products of column s with every column of the panel. A panel of one chunk
// takes all its steps in one dispatch. A taller one takes a dispatch for each.

// Long sums are added in runs of this many rows, so that their error does not grow with the height.
const RUN = 32u * LANES;

struct Arguments {
    h: u32, tau: u32, sums: u32, t: u32,
    m: u32, n: u32, matrix_stride: u32, row_stride: u32, column_stride: u32,
    chunk_rows: u32, first_chunk: u32, chunks: u32, strips: u32, blocks: u32,
    first_column: u32, reflectors: u32, first_step: u32, end_step: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> h: array<real>;
@group(0) @binding(2) var<storage, read_write> taus: array<real>;
// [matrix][step % 2][chunk, then the pivot row][column]: plain and boosted.
@group(0) @binding(3) var<storage, read_write> sums: array<Pair>;
// [matrix][column][row]: V^T V with tau on the diagonal, and in the end T.
@group(0) @binding(4) var<storage, read_write> t: array<real>;

var<workgroup> lanes: array<Pair, THREADS>;
var<workgroup> t_rows: array<array<real, WIDTH + 1u>, WIDTH>;

fn lane_total(column: u32) -> Pair {
    let i = column * LANES;
    return ((lanes[i] + lanes[i + 1u]) + (lanes[i + 2u] + lanes[i + 3u]))
        + ((lanes[i + 4u] + lanes[i + 5u]) + (lanes[i + 6u] + lanes[i + 7u]));
}

fn sums_index(at: Place, step: u32, chunk: u32) -> u32 {
    return args.sums / (2u * REAL_BYTES) + ((2u * at.matrix + step % 2u) * (args.chunks + 1u) + chunk) * WIDTH;
}

fn t_index(at: Place, column: u32, row: u32) -> u32 {
    return args.t / REAL_BYTES + (at.matrix * WIDTH + column) * WIDTH + row;
}

fn needs_t(at: Place) -> bool {
    return at.chunk == 0u && args.first_column + WIDTH < args.n;
}

fn reflect_column(at: Place, thread: u32, step: u32) {
    let own = thread / LANES;
    let lane = thread % LANES;
    let column = args.first_column + own;
    let j = args.first_column + step;
    var part = Pair();
    for (var chunk = lane; chunk < args.chunks; chunk += LANES) {
        part += sums[sums_index(at, step, chunk) + own];
    }
    lanes[thread] = part;
    workgroupBarrier();
    let dots = lane_total(own);
    let squares = lane_total(step);
    let pivot = sums[sums_index(at, step, args.chunks) + own].x;
    let alpha = sums[sums_index(at, step, args.chunks) + step].x;

    let tiny = squares.x < TINY_SQUARES;
    let boosted = tiny && abs(alpha) < DOMINANT;
    let boost = select(0, BOOST, boosted);
    var beta = alpha;
    var tau = ZERO;
    var inverse = ZERO;
    if !tiny || squares.y != ZERO {
        let top = scaled(alpha, boost);
        let norm = with_sign(root(top * top + select(squares.x, squares.y, boosted)), top);
        beta = scaled(-norm, -boost);
        tau = ONE + over(top, norm);
        inverse = over(ONE, top + norm);
    }
    let v_dot_c = select(dots.x, dots.y, boosted) * inverse + pivot;
    let below = max(at.first_row, j + 1u);
    let leads = at.chunk == 0u && lane == 0u;
    if column < args.n && column > j {
        for (var row = below + lane; row < at.end_row; row += LANES) {
            h[entry(at.matrix, row, column)] -= tau * v_dot_c * (scaled(h[entry(at.matrix, row, j)], boost) * inverse);
        }
        if leads {
            h[entry(at.matrix, j, column)] = pivot - tau * v_dot_c;
        }
    }
    if leads && needs_t(at) {
        t[t_index(at, step, own)] = select(v_dot_c, tau, column == j);
    }
    if leads && column == j {
        h[entry(at.matrix, j, j)] = beta;
        taus[args.tau / REAL_BYTES + at.matrix * min(args.m, args.n) + j] = tau;
    }
    barrier();  // column j has been read as x, and may become v
    for (var row = below + thread; row < at.end_row; row += THREADS) {
        let index = entry(at.matrix, row, j);
        h[index] = scaled(h[index], boost) * inverse;
    }
    barrier();
}

fn sum_products(at: Place, thread: u32, step: u32) {
    let own = thread / LANES;
    let lane = thread % LANES;
    let column = args.first_column + own;
    let j = args.first_column + step;
    let live = column < args.n;
    var total = Pair();
    for (var start = max(at.first_row, j + 1u); live && start < at.end_row; start += RUN) {
        var run = Pair();
        for (var row = start + lane; row < min(start + RUN, at.end_row); row += LANES) {
            let x = h[entry(at.matrix, row, j)];
            let c = h[entry(at.matrix, row, column)];
            run.x += x * c;
            if abs(x) < DOMINANT {
                let boosted = scaled(x, BOOST);
                run.y += boosted * select(c, boosted, column == j);
            }
        }
        total += run;
    }
    lanes[thread] = total;
    workgroupBarrier();
    if lane == 0u {
        sums[sums_index(at, step, at.chunk) + own] = lane_total(own);
        if at.chunk == 0u {
            sums[sums_index(at, step, args.chunks) + own] = Pair(h[entry(at.matrix, j, min(column, args.n - 1u))], ZERO);
        }
    }
    barrier();  // the next step reads these sums
}

// Column j of T is -tau_j T (V^T v_j), so its rows are independent and an invocation makes each.
fn make_t(at: Place, thread: u32) {
    for (var j = 0u; thread < WIDTH && j < WIDTH; j++) {
        var value = ZERO;
        if j < args.reflectors {
            var sum = select(ZERO, -ONE, j == thread);
            for (var i = 0u; i < j; i++) {
                sum += t_rows[thread][i] * t[t_index(at, j, i)];
            }
            value = -t[t_index(at, j, j)] * sum;
        }
        t_rows[thread][j] = value;
    }
    barrier();
    for (var i = thread; i < WIDTH * WIDTH; i += THREADS) {
        t[t_index(at, 0u, i)] = t_rows[i % WIDTH][i / WIDTH];
    }
}

@compute @workgroup_size(THREADS)
fn qr_panel(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups);
    if block >= args.blocks {
        return;
    }
    let at = place(block);
    for (var step = args.first_step; step < args.end_step; step++) {
        if step > 0u {
            reflect_column(at, thread, step - 1u);
        }
        if step < args.reflectors {
            sum_products(at, thread, step);
        }
    }
    if needs_t(at) && args.end_step > args.reflectors {
        make_t(at, thread);
    }
}
