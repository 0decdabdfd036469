// The grouped multiplication: a workgroup has one group of rows, and 16 rows of its expert's weights. Its epilogue
// is any tensor scale and the bias, then if GATED the clamped SwiGLU of neighbouring columns, and then the type C_TYPE.

#include "values.wgsl"
#include "../mxfp4/products.wgsl"

// The group's expert, first place in the order, and count.
var<workgroup> own_group: vec3u;

fn with_bias(unscaled: u32, expert: u32, column: u32) -> u32 {
    let index = expert * args.all_rows + args.first_row + column;
    var sum = unscaled;
    if HAS_TENSOR_SCALES {
        sum = with_tensor_scale(sum, tensor_scales[args.tensor_scales / 4u + index], args.epilogue_input_scale);
    }
    if args.has_bias == 0u {
        return sum;
    }
    let more = value_in(bias[word_of(args.bias, args.epilogue_bias_type, index)], args.bias, args.epilogue_bias_type, index);
    return select(NAN, bitcast<u32>(bitcast<f32>(sum) + bitcast<f32>(more)), is_finite(sum) && is_finite(more));
}

fn swiglu(first: u32, second: u32) -> u32 {
    let limit = bitcast<f32>(args.epilogue_limit);
    let gate = min(bitcast<f32>(first), limit);
    let exponent = -1.442695041f * bitcast<f32>(args.epilogue_alpha) * gate;
    let value = select(gate / (1f + exp2(min(exponent, 125f))), 0f, exponent > 125f) * (clamp(bitcast<f32>(second), -limit, limit) + 1f);
    return select(NAN, bitcast<u32>(value), is_finite(first) && is_finite(second));
}

@compute @workgroup_size(WORKGROUP)
fn experts_portable(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u,
                    @builtin(local_invocation_index) thread: u32) {
    let across = (args.n + B_ROWS - 1u) / B_ROWS;
    let index = folded_block(id, grid) / across;
    let first_n = folded_block(id, grid) % across * B_ROWS;
    if index >= args.group_count {
        return;
    }
    if thread == 0u {
        let at = args.groups / 4u + 4u * index;
        own_group = vec3u(groups[at], groups[at + 1u], groups[at + 2u]);
    }
    let group = workgroupUniformLoad(&own_group);
    let held = group.x - args.first_expert;
    if held >= args.experts {
        return;
    }
    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    let place = thread / B_ROWS;
    let row = groups[args.groups / 4u + 4u * args.group_count + group.y + min(place, group.z - 1u)];
    multiply(thread, row / args.fan_out, group.z, first_n, held * vec2u(args.codes_stride, args.scales_stride));
    let column = first_n + thread % B_ROWS;
    if place >= group.z || column >= args.n {
        return;
    }
    let sum = with_bias(sum_of(place, column % B_ROWS), group.x, column);
    let at = row * args.all_rows + args.first_row + column;
    if GATED == 0 {
        store_value(u32(C_TYPE), at, sum);
    } else if column % 2u == 1u {
        store_value(u32(C_TYPE), at / 2u, swiglu(with_bias(sum_of(place, column % B_ROWS - 1u), group.x, column - 1u), sum));
    }
}
