// C = A B^T. C is of type TYPE, and its rows are `stride` apart.

struct Arguments { staged: u32, codes: u32, scales: u32, c: u32, m: u32, n: u32, blocks: u32, stride: u32 }

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> staged: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> codes: array<vec4u>;
@group(0) @binding(3) var<storage, read_write> scales: array<u32>;
@group(0) @binding(4) var<storage, read_write> c: array<atomic<u32>>;

@compute @workgroup_size(WORKGROUP)
fn mxfp4_multiply(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                  @builtin(local_invocation_index) thread: u32) {
    // Neighbouring workgroups share their weights, which then come from memory once.
    let down = (args.m + A_ROWS - 1u) / A_ROWS;
    let first_m = folded_block(group, groups) % down * A_ROWS;
    let first_n = folded_block(group, groups) / down * B_ROWS;
    if first_n >= args.n {
        return;
    }
    let m = first_m + thread / B_ROWS;
    let column = first_n + thread % B_ROWS;
    multiply(thread, m, min(args.m - first_m, A_ROWS), first_n, vec2u());
    if m < args.m && column < args.n {
        store_16(args.c / 2u + m * args.stride + column, narrow_16(TYPE, sum_of(thread / B_ROWS, thread % B_ROWS)));
    }
}
