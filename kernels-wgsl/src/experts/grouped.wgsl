// What the grouped multiplications share: a workgroup's group of rows, and the epilogue. That is the bias, then if GATED
// the clamped SwiGLU of neighbouring columns, and then the type C_TYPE.

#include "values.wgsl"

// Its rows of C are `count` entries of the order, from `first`.
struct Group { expert: u32, first: u32, count: u32 }

var<workgroup> loaded_group: vec4u;
var<private> own_group: Group;

fn take_group(index: u32, thread: u32) -> Group {
    if thread == 0u {
        let at = args.groups / 4u + 4u * index;
        loaded_group = vec4u(groups[at], groups[at + 1u], groups[at + 2u], 0u);
    }
    let words = workgroupUniformLoad(&loaded_group);
    let group = Group(words.x, words.y, words.z);
    own_group = group;
    return group;
}

// Whether this dispatch has its expert's weights. An empty group has no expert.
fn is_held(group: Group) -> bool { return group.expert - args.grouping_first_expert < args.grouping_experts; }

// The bytes before its expert's codes and scales, in their bindings.
fn weights_offsets(group: Group) -> vec2u {
    return (group.expert - args.grouping_first_expert) * vec2u(args.grouping_codes_stride, args.grouping_scales_stride);
}

// Places beyond the group's end repeat its last.
fn row_of_c(place: u32) -> u32 {
    return groups[args.groups / 4u + 4u * args.grouping_group_count + own_group.first + min(place, own_group.count - 1u)];
}

fn row_of_a(place: u32) -> u32 { return row_of_c(place) / args.grouping_fan_out; }

// Where a column's numbers lie among those of all experts. Columns beyond the edge repeat the last.
fn column_index(column: u32) -> u32 {
    return own_group.expert * args.grouping_all_rows + args.grouping_first_row + min(column, args.n - 1u);
}

fn with_bias(sum: u32, column: u32) -> u32 {
    if args.has_bias == 0u {
        return sum;
    }
    let kind = args.grouping_epilogue_bias_type;
    let more = value_in(bias[word_of(args.bias, kind, column_index(column))], args.bias, kind, column_index(column));
    return select(NAN, bitcast<u32>(bitcast<f32>(sum) + bitcast<f32>(more)), is_finite(sum) && is_finite(more));
}

fn swiglu(first: u32, second: u32) -> u32 {
    let limit = bitcast<f32>(args.grouping_epilogue_limit);
    let gate = min(bitcast<f32>(first), limit);
    let exponent = -1.442695041f * bitcast<f32>(args.grouping_epilogue_alpha) * gate;
    let value = select(gate / (1f + exp2(min(exponent, 125f))), 0f, exponent > 125f) * (clamp(bitcast<f32>(second), -limit, limit) + 1f);
    return select(NAN, bitcast<u32>(value), is_finite(first) && is_finite(second));
}

// Finishes the `sums` of an even `column` and the next, in the row at a `place` of the group.
fn store_pair(place: u32, column: u32, sums: vec2u) {
    let both = vec2u(with_bias(sums.x, column), with_bias(sums.y, column + 1u));
    let at = row_of_c(place) * args.grouping_all_rows + args.grouping_first_row + column;
    if GATED == 1 {
        store_value(u32(C_TYPE), at / 2u, swiglu(both.x, both.y));
        return;
    }
    store_value(u32(C_TYPE), at, both.x);
    if column + 1u < args.n {
        store_value(u32(C_TYPE), at + 1u, both.y);
    }
}
