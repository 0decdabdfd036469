// Column j of the target is column permutation[j] of the source, or the other way round if it `scatters`.

#include "../dense/real.wgsl"

const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn qr_permute(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
              @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let i = index % args.rows;
    let j = index / args.rows % args.n;
    let matrix = index / args.rows / args.n;
    if matrix >= args.batch {
        return;
    }
    let other = permutation[args.permutation / 4u + matrix * args.n + j];
    let scatters = args.scatters == 1u;
    let taken = matrix * args.source_strides_matrix + i * args.source_strides_row + select(other, j, scatters) * args.source_strides_column;
    let given = matrix * args.to_strides_matrix + i * args.to_strides_row + select(j, other, scatters) * args.to_strides_column;
    to[args.to / REAL_BYTES + given] = source[args.source / REAL_BYTES + taken];
}
