// One step of the search for pivots, as kernels-cuda/src/qr/pivot.cu takes it.

#include "../dense/real.wgsl"

const THREADS = 256u;
const LANES = 16u;
// In place of the squares of a column that has been a pivot.
const TAKEN = real(-1);

struct Column { squares: real, place: u32 }

var<workgroup> columns: array<Column, THREADS>;
var<workgroup> sums: array<real, THREADS>;

fn longer(one: Column, other: Column) -> Column {
    if other.squares > one.squares || (other.squares == one.squares && other.place < one.place) {
        return other;
    }
    return one;
}

// The first of the longest columns that are not taken.
fn longest(before: u32, thread: u32) -> Column {
    var best = Column(TAKEN, args.n);
    for (var j = thread; j < args.n; j += THREADS) {
        best = longer(best, Column(squares[before + j], j));
    }
    columns[thread] = best;
    for (var half = THREADS / 2u; half > 0u; half /= 2u) {
        workgroupBarrier();
        if thread < half {
            columns[thread] = longer(columns[thread], columns[thread + half]);
        }
    }
    workgroupBarrier();
    return columns[0];
}

// The sum over a column's lanes.
fn total(part: real, thread: u32) -> real {
    workgroupBarrier();  // the last ones have been read
    sums[thread] = part;
    workgroupBarrier();
    var sum = ZERO;
    for (var lane = 0u; lane < LANES; lane++) {
        sum += sums[thread / LANES * LANES + lane];
    }
    return sum;
}

@compute @workgroup_size(THREADS)
fn qr_pivot(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
            @builtin(local_invocation_index) thread: u32) {
    let per_matrix = (args.n + LANES - 1u) / LANES;
    let matrix = folded_block(group, groups) / per_matrix;
    if matrix >= args.batch {
        return;
    }
    let lane = thread % LANES;
    let column = folded_block(group, groups) % per_matrix * LANES + thread / LANES;
    let before = args.squares / REAL_BYTES + (2u * matrix + (args.step + 1u) % 2u) * args.n;
    let after = args.squares / REAL_BYTES + (2u * matrix + args.step % 2u) * args.n;
    let first = args.work / REAL_BYTES + matrix * args.work_strides_matrix;
    let own = first + column * args.work_strides_column;
    var pivot = Column(ZERO, args.n);
    var x = own;
    var is_live = column < args.n;
    var weight = ZERO;
    let order = args.permutation / 4u + matrix * (args.n >> args.paired);
    let ends_pair = args.paired == 1u && args.step % 2u == 0u;
    if args.step > 0u {
        if ends_pair {
            let pair = 2u * permutation[order + args.step / 2u - 1u];
            let place = pair + u32(squares[before + pair] == TAKEN);
            pivot = Column(squares[before + place], place);
        } else {
            pivot = longest(before, thread);
        }
        x = first + pivot.place * args.work_strides_column;
        is_live = is_live && column != pivot.place && squares[before + column] != TAKEN;
        var sum = ZERO;
        for (var i = args.step - 1u + lane; is_live && i < args.rows; i += LANES) {
            sum += work[x + i] * work[own + i];
        }
        sum = total(sum, thread);
        if is_live && pivot.squares >= TINY_SQUARES {
            let alpha = work[x + args.step - 1u];
            let norm = with_sign(root(pivot.squares), alpha);
            weight = -over(over(sum, norm) + work[own + args.step - 1u], alpha + norm);
        }
    }
    var left = ZERO;
    for (var i = args.step + lane; is_live && i < args.rows; i += LANES) {
        let entry = work[own + i] + weight * work[x + i];
        work[own + i] = entry;
        left += entry * entry;
    }
    left = total(left, thread);
    if lane == 0u && column < args.n {
        squares[after + column] = select(TAKEN, select(ZERO, left, is_finite(bits_of(left))), is_live);
    }

    if args.step == 0u || column > 0u || lane > 0u {
        return;
    }
    var next = order + ((args.step - 1u) >> args.paired);
    if !ends_pair {
        permutation[next] = pivot.place >> args.paired;
    }
    // The columns of a wide matrix that are left at the end follow in their order.
    for (var j = 0u; args.step == args.rows && j < args.n; j += 1u + args.paired) {
        if j != pivot.place && squares[before + j] != TAKEN {
            next++;
            permutation[next] = j >> args.paired;
        }
    }
}
