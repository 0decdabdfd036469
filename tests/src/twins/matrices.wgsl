// Twins of matrices.wgsl in plain WGSL, for a device that has f16 and subgroups of any size. Every invocation of a
// workgroup must call them together.

enable f16;

// Invocation i of 32 has column i / 2: all of an operand's, and 8 rows of the sums from 8 (i % 2).
alias Operand = array<vec4<f16>, 4>;
alias Sums = array<f32, 8>;

var<private> twin_index: u32;
var<workgroup> twin_posted: array<vec2u, WORKGROUP>;

fn in_subgroup_order(index: u32, subgroup: u32, lane: u32) -> u32 {
    twin_index = index;
    return index;
}

fn meet_subgroup() { workgroupBarrier(); }

fn largest_of_four(x: vec2u) -> vec2u {
    workgroupBarrier();
    twin_posted[twin_index] = x;
    workgroupBarrier();
    return max(max(x, twin_posted[twin_index ^ 1u]), max(twin_posted[twin_index ^ 2u], twin_posted[twin_index ^ 3u]));
}

fn load_operand(at: u32) -> Operand {
    let first = at + twin_index % 32u / 2u * PITCH;
    return Operand(widened[first], widened[first + 1u], widened[first + 2u], widened[first + 3u]);
}

fn add_product(sums: Sums, at: u32, operand: Operand) -> Sums {
    var result = sums;
    // The quotient is 0. With a known count lavapipe would unroll the loop, and take ten times as long to compile.
    for (var i = 0u; i < 8u + twin_index / WORKGROUP; i++) {
        let row = at + (twin_index % 2u * 8u + i) * PITCH;
        var sum = result[i];
        for (var k = 0u; k < 4u; k++) {
            sum += dot(vec4f(widened[row + k]), vec4f(operand[k]));
        }
        result[i] = sum;
    }
    return result;
}

fn store_sums(sums: Sums, row: u32) {
    for (var i = 0u; i < 4u; i++) {
        shares[row][twin_index % 32u * 4u + i] = vec2f(sums[2u * i], sums[2u * i + 1u]);
    }
}

