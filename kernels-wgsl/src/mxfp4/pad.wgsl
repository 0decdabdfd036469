// Copies A with zeros to the end of each row's last block, a vector to an invocation.

#include "mxfp4.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_pad(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
             @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let row = index / args.padded_vectors;
    let at = index % args.padded_vectors;
    if row < args.rows {
        let vector = a[args.a / 16u + row * args.vectors + min(at, args.vectors - 1u)];
        padded[args.padded / 16u + index] = select(vec4u(), vector, at < args.vectors);
    }
}
