// Factors tiny matrices, several to a workgroup, and forms Q where that is asked for. A may be H itself.
//
// An invocation has one column in workgroup memory, with its tau after it. Q later grows in the same place, from
// the last reflector to the first. A column that is not finite is factored as zeros, and its part of R set to NaN.

#include "../dense/real.wgsl"

var<workgroup> x: array<real, CAPACITY>;

// Turns rows j.. of the column at `own` into a reflector.
fn make_reflector(own: u32, j: u32) {
    var peak = 0u;
    for (var i = j + 1u; i < args.m; i++) {
        peak = max(peak, bits_of(x[own + i]));
    }
    x[own + args.m] = ZERO;
    if (peak >> FRACTION_BITS) == 0u {
        return;
    }
    let exponent = unit_exponent(max(peak, bits_of(x[own + j])));
    var squares = ZERO;
    for (var i = j; i < args.m; i++) {
        x[own + i] = scaled(x[own + i], exponent);
        squares += x[own + i] * x[own + i];
    }
    let top = x[own + j];
    let norm = with_sign(root(squares), top);
    let inverse = over(ONE, top + norm);
    for (var i = j + 1u; i < args.m; i++) {
        x[own + i] *= inverse;
    }
    x[own + j] = scaled(-norm, -exponent);
    x[own + args.m] = ONE + over(top, norm);
}

fn reflect_by(own: u32, v: u32, j: u32) {
    var sum = x[own + j];
    for (var i = j + 1u; i < args.m; i++) {
        sum += x[v + i] * x[own + i];
    }
    let weight = x[v + args.m] * sum;
    x[own + j] -= weight;
    for (var i = j + 1u; i < args.m; i++) {
        x[own + i] -= weight * x[v + i];
    }
}

// What row j of R and column j of Q take their signs from.
fn sign_of(columns: u32, j: u32) -> Stored {
    if args.nonnegative == 1u && j < min(args.m, args.n) {
        return bitcast<Stored>(x[columns + j * ((args.m + 1u) | 1u) + j]);
    }
    return Stored();
}

@compute @workgroup_size(128)
fn qr_packed(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let k = min(args.m, args.n);
    let pitch = (args.m + 1u) | 1u;
    let column = thread % args.width;
    let matrix = folded_block(group, groups) * args.together + thread / args.width;
    let live = thread / args.width < args.together && matrix < args.batch;
    let in_a = live && column < args.n;
    let in_q = live && column < args.q_columns;
    let columns = (thread - column) * pitch;
    let own = thread * pitch;

    var peak = 0u;
    let source = args.a / REAL_BYTES + matrix * args.a_strides_matrix + column * args.a_strides_column;
    for (var i = 0u; in_a && i < args.m; i++) {
        peak = max(peak, magnitude_bits(a[source + i * args.a_strides_row]));
    }
    for (var i = 0u; in_a && i < args.m; i++) {
        x[own + i] = bitcast<real>(select(Stored(), scale_stored(a[source + i * args.a_strides_row], unit_exponent(peak)), is_finite(peak)));
    }
    for (var j = 0u; j < k; j++) {
        if in_a && column == j {
            make_reflector(own, j);
        }
        workgroupBarrier();
        if in_a && column > j {
            reflect_by(own, columns + j * pitch, j);
        }
    }

    for (var i = 0u; in_a && i < args.h_rows; i++) {
        var value = select(Stored(), bitcast<Stored>(x[own + i]), args.has_tau == 1u || i <= column);
        if i <= column {
            value = select(not_a_number(), signed_by(scale_stored(value, -unit_exponent(peak)), sign_of(columns, i)), is_finite(peak));
        }
        h[args.h / REAL_BYTES + matrix * args.h_strides_matrix + i * args.h_strides_row + column * args.h_strides_column] = value;
    }
    if args.has_tau == 1u && live && column < k {
        tau[args.tau / REAL_BYTES + matrix * k + column] = x[own + args.m];
    }
    if args.q_columns == 0u {
        return;
    }

    var sign = Stored();
    if live {
        sign = sign_of(columns, column);
    }
    workgroupBarrier();  // R has been read
    for (var i = 0u; in_q && column >= k && i < args.m; i++) {
        x[own + i] = select(ZERO, ONE, i == column);
    }
    for (var left = k; left > 0u; left--) {
        let j = left - 1u;
        if in_q && column > j {
            reflect_by(own, columns + j * pitch, j);
        }
        workgroupBarrier();  // reflector j has been read
        for (var i = 0u; in_q && column == j && i < args.m; i++) {
            let own_tau = x[own + args.m];
            x[own + i] = select(select(-own_tau * x[own + i], ONE - own_tau, i == j), ZERO, i < j);
        }
    }
    for (var i = 0u; in_q && i < args.m; i++) {
        let at = args.q / REAL_BYTES + matrix * args.q_strides_matrix + i * args.q_strides_row + column * args.q_strides_column;
        q[at] = bitcast<real>(signed_by(bitcast<Stored>(x[own + i]), sign));
    }
}
