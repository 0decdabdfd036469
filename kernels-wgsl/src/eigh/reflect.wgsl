// One reflector of a panel of the reduction to tridiagonal form. A workgroup has TILE rows, and LANES invocations for each.

#include "exchange.wgsl"

const LANES = 4u;
const THREADS = LANES * TILE;
// What a workgroup sums over the whole matrix, as the entries of a `Four`.
const X_SQUARES = 0;
const PIVOT_U = 1;
const PIVOT_G = 2;
const FORM = 3;
const GROUPS = 16u;

var<workgroup> total_parts: array<Four, THREADS>;
var<workgroup> group_totals: array<Four, GROUPS>;
var<workgroup> dot_parts: array<array<real, TILE>, LANES>;
// Those of u and g.
var<workgroup> row_parts: array<array<Pair, TILE>, LANES>;
var<workgroup> pivot_row: array<real, TILE>;
var<workgroup> dots: array<real, TILE>;
var<workgroup> next_x: array<real, TILE>;
var<workgroup> square_parts: array<real, LANES>;

fn whole_dot(column: u32) -> real {
    return (dot_parts[0][column] + dot_parts[1][column]) + (dot_parts[2][column] + dot_parts[3][column]);
}

fn in_panel(matrix: u32, row: u32, column: u32) -> u32 {
    return args.panel / REAL_BYTES + (matrix * 3u * PANEL + column) * padded_rows() + row;
}

fn write_record(matrix: u32, block: u32, thread: u32) {
    let column = thread / LANES;
    let lane = thread % LANES;
    var sum = ZERO;
    var squares = ZERO;
    if column % PANEL <= args.pivot % PANEL {
        for (var row = lane; row < TILE; row += LANES) {
            sum += panel[in_panel(matrix, block * TILE + row, column)] * next_x[row];
            squares += next_x[row] * next_x[row];
        }
    }
    dot_parts[lane][column] = sum;
    if column == 0u {
        square_parts[lane] = squares;
    }
    workgroupBarrier();
    let record = record_of(matrix, args.pivot + 1u, block);
    if thread < SQUARES {
        exchange[record + thread] = whole_dot(thread);
    } else if thread == SQUARES {
        exchange[record + thread] = (square_parts[0] + square_parts[1]) + (square_parts[2] + square_parts[3]);
    }
}

@compute @workgroup_size(THREADS)
fn eigh_reflect(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                @builtin(local_invocation_index) thread: u32) {
    let pivot = args.pivot;
    let done = pivot % PANEL;
    let first_block = pivot / TILE;
    let side = args.layout_blocks - first_block;
    let matrix = folded_block(group, groups) / side;
    if matrix >= args.batch {
        return;
    }
    let block = first_block + folded_block(group, groups) % side;
    let own = thread % TILE;
    let lane = thread / TILE;
    let row = block * TILE + own;
    let stored = args.work / REAL_BYTES + matrix * args.work_strides_matrix + pivot * args.work_strides_column;
    let is_active = row >= pivot && row < args.n;

    var u_g = Pair();
    var totals = Four();
    var dot_part = ZERO;
    var of_pivot = ZERO;
    var alpha = ZERO;
    var x = ZERO;
    if lane == 0u && is_active {
        u_g.x = work[stored + row];
    }
    if thread == 0u {
        totals[PIVOT_U] = work[stored + pivot];
    }
    if lane == 0u && own % PANEL < done {
        of_pivot = panel[in_panel(matrix, pivot, own)];
    }
    if pivot > 0u {
        alpha = exchange[column_of(matrix, pivot) + pivot];
        x = exchange[column_of(matrix, pivot) + row];
        for (var other = first_block + lane; other < args.layout_blocks; other += LANES) {
            u_g.y += exchange[products_of(matrix, other) + row];
            dot_part += exchange[record_of(matrix, pivot, other) + own];
        }
        for (var other = first_block + thread; other < args.layout_blocks; other += THREADS) {
            totals[X_SQUARES] += exchange[record_of(matrix, pivot, other) + SQUARES];
            totals[PIVOT_G] += exchange[products_of(matrix, other) + pivot];
        }
        for (var tile = thread; tile < side * (side + 1u) / 2u; tile += THREADS) {
            totals[FORM] += exchange[forms_of(matrix) + tile];
        }
    }
    dot_parts[lane][own] = select(ZERO, dot_part, own % PANEL < done);
    if lane == 0u {
        pivot_row[own] = of_pivot;
    }
    workgroupBarrier();

    if lane == 0u {
        let partner = own ^ PANEL;
        dots[own] = whole_dot(own);
        totals[PIVOT_U] -= of_pivot * pivot_row[partner];
        totals[PIVOT_G] -= of_pivot * whole_dot(partner);
        totals[FORM] -= whole_dot(own) * whole_dot(partner);
    }
    total_parts[thread] = totals;
    workgroupBarrier();

    for (var k = lane; k < done; k += LANES) {
        let v = panel[in_panel(matrix, row, k)];
        let w = panel[in_panel(matrix, row, PANEL + k)];
        u_g -= v * Pair(pivot_row[PANEL + k], dots[PANEL + k]) + w * Pair(pivot_row[k], dots[k]);
    }
    row_parts[lane][own] = u_g;
    if thread < GROUPS {
        totals = Four();
        for (var part = thread; part < THREADS; part += GROUPS) {
            totals += total_parts[part];
        }
        group_totals[thread] = totals;
    }
    workgroupBarrier();

    if lane == 0u {
        totals = Four();
        for (var part = 0u; part < GROUPS; part++) {
            totals += group_totals[part];
        }
        let reflector = reflector_of(alpha, totals[X_SQUARES]);
        let scale = reflector.scale;
        let at_pivot = totals[PIVOT_U] + scale * totals[PIVOT_G];
        let along_v = reflector.tau * real(0.5) * (at_pivot + scale * (totals[PIVOT_G] + scale * totals[FORM]));
        let w_pivot = reflector.tau * (at_pivot - along_v);
        u_g = (row_parts[0][own] + row_parts[1][own]) + (row_parts[2][own] + row_parts[3][own]);
        let v = select(select(ZERO, scale * x, is_active), ONE, row == pivot);
        let w = select(select(ZERO, reflector.tau * (u_g.x + scale * u_g.y - along_v * v), is_active), w_pivot, row == pivot);
        let next = select(ZERO, u_g.x - w_pivot * v - w, is_active);
        panel[in_panel(matrix, row, done)] = v;
        panel[in_panel(matrix, row, PANEL + done)] = w;
        panel[in_panel(matrix, row, 2u * PANEL + done)] = v;
        exchange[column_of(matrix, pivot + 1u) + row] = next;
        next_x[own] = select(ZERO, next, row > pivot + 1u);
        if is_active && row > pivot {
            work[stored + row] = v;
        }
        if row == pivot {
            let diagonal = args.tridiagonal / REAL_BYTES + matrix * 2u * args.n;
            tridiagonal[diagonal + pivot] = next;
            tridiagonal[diagonal + args.n + pivot] = reflector.beta;
            tau[args.tau / REAL_BYTES + matrix * args.n + pivot] = reflector.tau;
        }
    }
    barrier();  // the new columns of the panel can be read too
    write_record(matrix, block, thread);
}
