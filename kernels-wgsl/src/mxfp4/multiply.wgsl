// C = A B^T. C is of type C_TYPE, and its rows are `c_stride` apart.

#include "bias.wgsl"
#include "halves.wgsl"
#include "products.wgsl"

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
        var sum = sum_of(thread / B_ROWS, thread % B_ROWS);
        if HAS_TENSOR_SCALES {
            sum = with_tensor_scale(sum, tensor_scales[args.tensor_scales / 4u + column], args.input_scale);
        }
        store_16(args.c / 2u + m * args.c_stride + column, narrow_16(C_TYPE, with_bias(sum, column)));
    }
}
