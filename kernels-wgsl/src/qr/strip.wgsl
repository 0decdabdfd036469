// Holds a strip of 32 columns in a workgroup's registers, applies the reflectors that it has yet to meet, and may then
// factor it. In step s a matrix has one workgroup that factors strip s, and others that bring later strips up to it.
//
// Preconditions: the workgroup holds every row that its reflectors meet, and subgroups have at least 8 * SPAN invocations.

#include "strip_apply.wgsl"
#include "strip_columns.wgsl"
#include "strip_factor.wgsl"

// The blocks of 32 reflectors that earlier steps have applied to a strip. Step s visits every `depth`-th from s + 1.
fn applied_blocks(strip: u32) -> u32 {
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
    // Those that factor take the longest, and so start first. The others of a matrix follow each other, and share V in L2.
    let batch = args.grid_blocks / args.grid_strips;
    let diagonal = min(args.grid_m, args.grid_n);
    let has_factoring = WIDTH * args.step < diagonal;
    let factors = has_factoring && block < batch;
    var own_matrix = block;
    var strip = args.step;
    if !factors {
        let later = block - u32(has_factoring) * batch;
        let each = args.grid_strips - u32(has_factoring);
        own_matrix = later / each;
        strip += select(later % each, 1u + later % each * args.depth, has_factoring);
    }
    let first_block = applied_blocks(strip);
    take_place(own_matrix, subgroup * subgroup_size + own_lane, strip, first_block, select(first_block, args.step, factors));
    if first_block == 0u {
        load_from_a(strip);
    } else {
        load_from_h();
    }
    apply(WIDTH * first_block, min(WIDTH * args.step, diagonal));
    if factors {
        factor(WIDTH * strip, min(WIDTH * (strip + 1u), diagonal));
    }
    store(strip, WIDTH * (args.step + u32(factors)));
}
