// C = A B^T on cooperative matrices.

#include "cooperative_tile.wgsl"
#include "bias.wgsl"
#include "halves.wgsl"

var<private> first_m: u32;

fn row_of_a(place: u32) -> u32 { return min(first_m + place, args.m - 1u); }

fn store_pair(place: u32, column: u32, sums: vec2u) {
    let halves = vec2u(narrow_16(C_TYPE, with_bias(sums.x, column)), narrow_16(C_TYPE, with_bias(sums.y, column + 1u)));
    store_two(args.c / 2u + (first_m + place) * args.c_stride + column, halves, column + 1u < args.n);
}

@compute @workgroup_size(WORKGROUP)
fn mxfp4_cooperative(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) index: u32,
                     @builtin(subgroup_id) own_subgroup: u32, @builtin(subgroup_invocation_id) own_lane: u32) {
    // Neighbouring workgroups share their weights, which then come from memory once.
    let down = (args.m + 15u) / 16u;
    let first_row = folded_block(group, groups) % down * 16u;
    let first_n = folded_block(group, groups) / down * TILE_COLUMNS;
    if first_n < args.n {
        first_m = first_row;
        make_tile(in_subgroup_order(index, own_subgroup, own_lane), min(args.m - first_row, 16u), first_n, vec2u());
    }
}
