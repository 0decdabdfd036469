// Factors tiny matrices, and forms Q where that is asked for. A may be H itself.
//
// Q grows in the place of the reflectors, from the last to the first.

#include "packed_columns.wgsl"

// What row j of R and column j of Q take their signs from.
fn sign_of(matrix: u32, j: u32) -> Stored {
    if args.nonnegative == 1u && j < min(args.packing_m, args.n) {
        return held[column_of(matrix, j) + j];
    }
    return Stored();
}

// These two take `count` columns from `first` on, which are at `slot` in workgroup memory.
fn load(first: u32, count: u32, slot: u32, thread: u32) {
    let strides = vec3(args.a_strides_matrix, args.a_strides_row, args.a_strides_column);
    for (var index = thread; index < matrices * args.packing_m * count; index += THREADS) {
        let at = entry(index, strides, args.packing_m, count);
        held[column_of(at.place, slot + at.j) + at.i] = a[args.a / REAL_BYTES + first * strides.z + at.offset];
    }
}

fn store(first: u32, count: u32, slot: u32, thread: u32) {
    let strides = vec3(args.h_strides_matrix, args.h_strides_row, args.h_strides_column);
    for (var index = thread; index < matrices * args.h_rows * count; index += THREADS) {
        let at = entry(index, strides, args.h_rows, count);
        let start = column_of(at.place, slot + at.j);
        var stored = select(Stored(), held[start + at.i], args.has_tau == 1u);
        if at.i <= first + at.j {
            let exponent = exponent_of(start);
            stored = select(signed_by(scale_stored(held[start + at.i], -exponent), sign_of(at.place, at.i)), not_a_number(), exponent == SPOILED);
        }
        h[args.h / REAL_BYTES + first * strides.z + at.offset] = stored;
    }
}

fn form_q(k: u32, thread: u32) {
    let m = args.packing_m;
    workgroupBarrier();  // R has been read
    // A column's sign goes with it through every reflector. It waits where the exponent was.
    for (var j = own; live && j < args.q_columns; j += args.packing_width) {
        held[column(j) + m + 1u] = signed_by(bitcast<Stored>(ONE), sign_of(place, j));
        for (var i = 0u; i < select(m, j, j < k); i++) {
            put(column(j) + i, select(ZERO, ONE, i == j));
        }
    }
    for (var left = k; left > 0u; left--) {
        let j = left - 1u;
        reflect_later(j, args.q_columns);
        workgroupBarrier();  // reflector j has been read
        if live && j % args.packing_width == own {
            let at = column(j);
            let weight = -value(at + m) * value(at + m + 1u);
            put(at + j, value(at + m + 1u) + weight);
            for (var i = j + 1u; i < m; i++) {
                put(at + i, weight * value(at + i));
            }
        }
    }
    workgroupBarrier();
    for (var index = thread; index < matrices * m * args.q_columns; index += THREADS) {
        let at = entry(index, vec3(args.q_strides_matrix, args.q_strides_row, args.q_strides_column), m, args.q_columns);
        q[args.q / REAL_BYTES + at.offset] = value(column_of(at.place, at.j) + at.i);
    }
}

@compute @workgroup_size(THREADS)
fn qr_packed(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    take_place(folded_block(group, groups), thread);
    let k = min(args.packing_m, args.n);
    load(0u, k, 0u, thread);
    _ = factor(k);
    for (var j = own; live && args.has_tau == 1u && j < k; j += args.packing_width) {
        tau[args.tau / REAL_BYTES + (first_matrix + place) * k + j] = value(column(j) + args.packing_m);
    }
    store(0u, k, 0u, thread);
    for (var first = k; first < args.n; first += args.packing_width) {
        let count = min(args.n - first, args.packing_width);
        workgroupBarrier();  // the turn before has been stored
        load(first, count, args.packing_held, thread);
        workgroupBarrier();
        if live && own < count {
            _ = guard(passing());
            for (var j = 0u; j < k; j++) {
                reflect_by(passing(), j);
            }
        }
        workgroupBarrier();
        store(first, count, args.packing_held, thread);
    }
    if args.has_q == 1u {
        form_q(k, thread);
    }
}
