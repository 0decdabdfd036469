// Reduces the last `order` rows and columns to tridiagonal form, in workgroup memory. An invocation has one whole row.

#include "common.wgsl"

const FOURS = MOST_ORDER / 4;

// [four columns][row]
var<workgroup> entries: array<array<Four, MOST_ORDER>, FOURS>;
// These are arrays of scalars, since writing one entry of a vector may write them all.
var<workgroup> all_v: array<real, MOST_ORDER>;
var<workgroup> all_w: array<real, MOST_ORDER>;
var<workgroup> all_x: array<real, MOST_ORDER>;
var<workgroup> terms: array<real, MOST_ORDER>;
var<workgroup> alpha: real;
var<workgroup> at_pivot: real;

fn four_places(four: u32) -> vec4u { return 4u * four + vec4u(0u, 1u, 2u, 3u); }

@compute @workgroup_size(MOST_ORDER)
fn eigh_tail(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) row: u32) {
    let matrix = folded_block(group, groups);
    if matrix >= args.batch {
        return;
    }
    let order = args.order;
    let start = args.n - order;
    let fours = (order + 3u) / 4u;
    let corner = args.work / REAL_BYTES + matrix * args.work_strides_matrix + start * args.work_strides_column + start;
    let diagonal = args.tridiagonal / REAL_BYTES + matrix * 2u * args.n + start;

    var v = ZERO;
    var w = ZERO;
    var x = ZERO;
    if row < order {
        for (var four = 0u; four < fours; four++) {
            let j = min(four_places(four), vec4u(order - 1u));
            let at = corner + max(j, vec4u(row)) + min(j, vec4u(row)) * args.work_strides_column;
            entries[four][row] = select(Four(), Four(work[at.x], work[at.y], work[at.z], work[at.w]), j == four_places(four));
        }
        if args.has_column == 1u {
            x = column[args.column / REAL_BYTES + matrix * args.column_stride + row];
        }
    }
    if row == 0u {
        alpha = x;
    }
    all_v[row] = ZERO;
    all_w[row] = ZERO;
    all_x[row] = select(ZERO, x, row > 0u);
    storageBarrier();  // the matrix has been read

    for (var pivot = 0u; pivot < order; pivot++) {
        workgroupBarrier();  // the vectors are whole
        let is_active = row >= pivot && row < order;
        var g = Four();
        var squares = Four();
        for (var four = pivot / 4u; is_active && four < fours; four++) {
            let j = four_places(four);
            let x_j = Four(all_x[j.x], all_x[j.y], all_x[j.z], all_x[j.w]);
            let one = v * Four(all_w[j.x], all_w[j.y], all_w[j.z], all_w[j.w]);
            let other = w * Four(all_v[j.x], all_v[j.y], all_v[j.z], all_v[j.w]);
            // The order of these is the same for an entry and its mirror image, so the matrix stays symmetric.
            let updated = entries[four][row] - (min(one, other) + max(one, other));
            entries[four][row] = updated;
            g += updated * x_j;
            squares += x_j * x_j;
        }
        let reflector = reflector_of(alpha, sum_of(squares));
        let u = select(ZERO, entries[pivot / 4u][row][pivot % 4u], is_active);
        let product = u + reflector.scale * sum_of(g);
        v = select(reflector.scale * x, ONE, row == pivot);
        terms[row] = v * product;
        if row == pivot {
            at_pivot = product;
        }
        workgroupBarrier();  // the vectors have been read, and the terms of v^T B v are whole

        var form = Four();
        for (var four = pivot / 4u; is_active && four < fours; four++) {
            let j = four_places(four);
            form += Four(terms[j.x], terms[j.y], terms[j.z], terms[j.w]);
        }
        let along_v = reflector.tau * real(0.5) * sum_of(form);
        w = reflector.tau * (product - along_v * v);
        x = u - reflector.tau * (at_pivot - along_v) * v - w;
        if is_active {
            all_v[row] = v;
            all_w[row] = w;
            all_x[row] = select(ZERO, x, row > pivot + 1u);
            work[corner + row + pivot * args.work_strides_column] = v;
        }
        if row == pivot + 1u {
            alpha = x;
        }
        if row == pivot {
            tridiagonal[diagonal + pivot] = x;
            tridiagonal[diagonal + args.n + pivot] = reflector.beta;
            tau[args.tau / REAL_BYTES + matrix * args.n + start + pivot] = reflector.tau;
        }
    }
}
