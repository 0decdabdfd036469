// The grouped multiplication on cooperative matrices.

#include "../mxfp4/cooperative_tile.wgsl"
#include "grouped.wgsl"

const ROWS = 16;

@compute @workgroup_size(WORKGROUP)
fn experts_cooperative(@builtin(workgroup_id) id: vec3u, @builtin(num_workgroups) grid: vec3u, @builtin(local_invocation_index) index: u32,
                       @builtin(subgroup_id) own_subgroup: u32, @builtin(subgroup_invocation_id) own_lane: u32) {
    // An expert's groups are neighbours, so its weights come from memory once.
    let first_n = folded_block(id, grid) / args.grouping_group_count * TILE_COLUMNS;
    if first_n >= args.n {
        return;
    }
    let group = take_group(folded_block(id, grid) % args.grouping_group_count, index);
    if is_held(group) {
        make_tile(in_subgroup_order(index, own_subgroup, own_lane), group.count, first_n, weights_offsets(group));
    }
}
