// Stages A. An invocation makes four values.

#include "staging.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_stage(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups) * (THREADS / 8u) + thread / 8u;
    if block / args.k_blocks < args.rows {
        _ = stage(block, thread % 8u);
    }
}
