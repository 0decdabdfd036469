// Undoes the scaling of the eigenvalues. If the matrix's peak is not finite, they and their vectors become NaN.

#include "../dense/real.wgsl"

const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn eigh_finish(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let matrix = index / args.n;
    let j = index % args.n;
    if matrix >= args.batch {
        return;
    }
    let bits = magnitude_bits(peak[args.peak / REAL_BYTES + matrix]);
    let value = scale_stored(found[args.found / REAL_BYTES + matrix * args.found_stride + j], -unit_exponent(bits));
    values[args.values / REAL_BYTES + index] = select(not_a_number(), value, is_finite(bits));
    if is_finite(bits) || args.has_vectors == 0u {
        return;
    }
    for (var i = 0u; i < args.n; i++) {
        vectors[args.vectors / REAL_BYTES + (matrix * args.n + i) * args.n + j] = not_a_number();
    }
}
