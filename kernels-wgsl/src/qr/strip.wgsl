// Holds a strip of up to 32 columns in a workgroup's registers, applies the reflectors that it has yet to meet, and may
// then factor it. In step s a matrix has one workgroup that factors strip s, and others that bring later strips up to it.
//
// Preconditions: the workgroup holds every row that its reflectors meet, and subgroups have at least LANES * SPAN
// invocations.

#include "strip_apply.wgsl"
#include "strip_columns.wgsl"
#include "strip_factor.wgsl"

// The strips whose reflectors earlier steps have applied to this one. Step s visits every `depth`-th from s + 1.
// The first `deep_steps` had a multiple of this step's depth.
fn applied_strips(strip: u32) -> u32 {
    let depths = vec2u(args.depth, args.first_depth);
    let since = depths - (strip + depths - 1u - args.step) % depths;
    return args.step - min(select(since.x, since.y, since.x + args.deep_steps > args.step), args.step);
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
    let has_factoring = STRIP * args.step < diagonal;
    let factors = has_factoring && block < batch;
    var own_matrix = block;
    var strip = args.step;
    if !factors {
        let later = block - u32(has_factoring) * batch;
        let each = args.grid_strips - u32(has_factoring);
        own_matrix = later / each;
        strip += select(later % each, 1u + later % each * args.depth, has_factoring);
    }
    let applied = applied_strips(strip);
    take_place(own_matrix, subgroup * subgroup_size + own_lane, strip, STRIP * applied);
    if applied == 0u {
        load_from_a(strip);
    } else {
        load_from_scratch(strip);
    }
    apply(STRIP * applied, min(STRIP * args.step, diagonal));
    let end_row = select(min(STRIP * args.step, args.grid_m), args.grid_m, factors);
    let is_wanted = select(end_row < args.grid_m, STRIP * (strip + 1u) < args.grid_n, factors);
    for (var first = STRIP * strip; first < min(STRIP * (strip + 1u), args.grid_n); first += GROUPS) {
        factor_run(first, select(0u, min(first + GROUPS, diagonal), factors));
        let is_reflector = factors && columns.x < diagonal;
        if is_reflector && seat == 0u {
            tau[tau_index(columns.x)] = own.tau;
        }
        retire_column(end_row, is_wanted, select(-1, i32(columns.x), is_reflector), select(ONE, own.inverse, is_reflector));
    }
}
