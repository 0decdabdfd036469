// Applies the few short reflectors of tiny matrices one by one, with an invocation for each column of C.

struct Arguments {
    h: u32, tau: u32, c: u32,
    batch: u32, m: u32, columns: u32, reflectors: u32, transposed: u32,
    h_matrix: u32, h_row: u32, h_column: u32, c_matrix: u32, c_row: u32, c_column: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> h: array<real>;
@group(0) @binding(2) var<storage, read_write> taus: array<real>;
@group(0) @binding(3) var<storage, read_write> c: array<real>;

@compute @workgroup_size(256)
fn qr_tiny(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
           @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * 256u + thread;
    let matrix = index / args.columns;
    if matrix >= args.batch {
        return;
    }
    let own = args.c / REAL_BYTES + matrix * args.c_matrix + index % args.columns * args.c_column;
    for (var step = 0u; step < args.reflectors; step++) {
        let j = select(args.reflectors - 1u - step, step, args.transposed == 1u);
        let v = args.h / REAL_BYTES + matrix * args.h_matrix + j * args.h_column;
        var sum = c[own + j * args.c_row];
        for (var i = j + 1u; i < args.m; i++) {
            sum += h[v + i * args.h_row] * c[own + i * args.c_row];
        }
        let weight = -taus[args.tau / REAL_BYTES + matrix * args.reflectors + j] * sum;
        c[own + j * args.c_row] += weight;
        for (var i = j + 1u; i < args.m; i++) {
            c[own + i * args.c_row] += weight * h[v + i * args.h_row];
        }
    }
}
