// The grouped multiplication in plain f32: a workgroup has one group of rows, and 16 rows of its expert's weights.

#include "grouped.wgsl"
#include "../mxfp4/products.wgsl"

// The bits of the sum of the row at `place` with a `column`, times any tensor scale.
fn scaled_sum(place: u32, column: u32) -> u32 {
    let sum = sum_of(place, column % B_ROWS);
    if HAS_TENSOR_SCALES {
        return with_tensor_scale(sum, tensor_scales[args.tensor_scales / 4u + column_index(column)], args.grouping_epilogue_input_scale);
    }
    return sum;
}

@compute @workgroup_size(WORKGROUP)
fn experts_portable(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,
                    @builtin(local_invocation_index) thread: u32) {
    let across = (args.n + B_ROWS - 1u) / B_ROWS;
    let index = folded_block(id, grid) / across;
    let first_n = folded_block(id, grid) % across * B_ROWS;
    if index >= args.grouping_group_count {
        return;
    }
    let group = take_group(index, thread);
    if !is_held(group) {
        return;
    }
    let place = thread / B_ROWS;
    multiply(thread, row_of_a(place), group.count, first_n, weights_offsets(group));
    let column = first_n + thread % B_ROWS;
    if place < group.count && column < args.n && column % 2u == 0u {
        store_pair(place, column, vec2u(scaled_sum(place, column), scaled_sum(place, column + 1u)));
    }
}
