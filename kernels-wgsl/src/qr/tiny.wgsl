// Applies the few short reflectors of tiny matrices one by one, with an invocation for each column of C.

#include "../dense/real.wgsl"

@compute @workgroup_size(256)
fn qr_tiny(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
           @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * 256u + thread;
    let matrix = index / args.columns;
    if matrix >= args.batch {
        return;
    }
    let own = args.c / REAL_BYTES + matrix * args.c_strides_matrix + index % args.columns * args.c_strides_column;
    for (var step = 0u; step < args.reflectors; step++) {
        let j = select(args.reflectors - 1u - step, step, args.transposed == 1u);
        let v = args.h / REAL_BYTES + matrix * args.h_strides_matrix + j * args.h_strides_column;
        var sum = c[own + j * args.c_strides_row];
        for (var i = j + 1u; i < args.m; i++) {
            sum += h[v + i * args.h_strides_row] * c[own + i * args.c_strides_row];
        }
        let weight = -tau[args.tau / REAL_BYTES + matrix * args.tau_stride + j] * sum;
        c[own + j * args.c_strides_row] += weight;
        for (var i = j + 1u; i < args.m; i++) {
            c[own + i * args.c_strides_row] += weight * h[v + i * args.h_strides_row];
        }
    }
}
