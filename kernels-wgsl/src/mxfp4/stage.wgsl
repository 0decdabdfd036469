// Stages A. An invocation makes four values.

struct Arguments { a: u32, staged: u32, rows: u32, blocks: u32, bias: u32 }

@compute @workgroup_size(THREADS)
fn mxfp4_stage(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) thread: u32) {
    let block = folded_block(group, groups) * (THREADS / 8u) + thread / 8u;
    if block / args.blocks < args.rows {
        _ = stage(block, thread % 8u);
    }
}
