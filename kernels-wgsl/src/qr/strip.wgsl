// Holds a strip of 32 columns in a workgroup's registers, applies the reflectors that it has yet to meet, and may then
// factor it. In step s a matrix has one workgroup that factors strip s, and others that bring later strips up to it.
//
// Preconditions: the columns are scaled, the workgroup holds every row that its reflectors meet, and subgroups have at
// least 8 * SPAN invocations.

#include "strip_apply.wgsl"
#include "strip_factor.wgsl"

// The blocks of 32 reflectors that earlier steps have applied to a strip. Step s visits every `depth`-th from s + 1.
fn applied_blocks(strip: u32) -> u32 {
    if args.depth == 0u {
        return 0u;
    }
    let since = args.depth - (strip + args.depth - 1u - args.step) % args.depth;
    return args.step - min(since, args.step);
}

@compute @workgroup_size(THREADS)
fn qr_held_strip(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                 @builtin(subgroup_id) subgroup: u32, @builtin(subgroup_size) subgroup_size: u32,
                 @builtin(subgroup_invocation_id) own_lane: u32) {
    let block = folded_block(group, groups);
    if block >= args.grid_blocks {
        return;
    }
    // Those that factor take the longest, and so start first.
    let batch = args.grid_blocks / args.grid_strips;
    let role = block / batch;
    let diagonal = min(args.grid_m, args.grid_n);
    let has_factoring = WIDTH * args.step < diagonal;
    let factors = has_factoring && role == 0u;
    let strip = args.step + select(role, 1u + (role - 1u) * args.depth, has_factoring && role > 0u);
    let first_block = applied_blocks(strip);
    take_place(block % batch, subgroup * subgroup_size + own_lane, own_lane, strip, first_block, select(first_block, args.step, factors));
    load();
    apply(WIDTH * first_block, min(WIDTH * args.step, diagonal));
    if factors {
        factor(WIDTH * strip, min(WIDTH * (strip + 1u), diagonal));
    }
    store();
}
