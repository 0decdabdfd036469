// Stages A in f32, and also in f16 for cooperative_tile.wgsl. A workgroup takes 32 blocks of one row, but first
// reads all of the row to find the power of two that it loses. That, or STRAY, is the row's exponent.
//
// In f16 it is [16 rows][half a step][row][8 words of 8 values]. Word 4 v + t of half h is word 2 h + v of block t, in
// the order in which weights widen.

enable f16;

#include "staging.wgsl"

// The largest magnitude, and the complement of one less than the least that counts.
var<workgroup> bounds: array<atomic<u32>, 2>;

fn exponent_of(row: u32, thread: u32) -> i32 {
    if thread < 2u {
        atomicStore(&bounds[thread], 0u);
    }
    workgroupBarrier();  // the bounds are clear
    var own = vec2u();
    for (var block = thread; block < args.k_blocks; block += THREADS) {
        let both = block_extremes(row * args.k_blocks + block);
        own = max(own, vec2u(both.x, ~select(both.y, both.x - 1u, QUANTIZED == 1)));
    }
    atomicMax(&bounds[0], own.x);
    atomicMax(&bounds[1], own.y);
    workgroupBarrier();
    let most = i32(widen_16(A_TYPE, atomicLoad(&bounds[0])) >> 23u);
    let least = i32(widen_16(A_TYPE, ~atomicLoad(&bounds[1]) + 1u) >> 23u);
    if atomicLoad(&bounds[0]) == 0u {
        return 0;
    }
    // The largest lands between 2^14 and 2^15, and rounding may take it to the second. Below the largest of a block,
    // its codes reach another three powers of two. Normal values start at 2^-14.
    return select(most - 141, STRAY, most == 255 || least < 4 || most - least > 28 - 3 * QUANTIZED);
}

@compute @workgroup_size(THREADS)
fn mxfp4_stage_f16(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                   @builtin(local_invocation_index) thread: u32) {
    let across = (args.k_blocks + 31u) / 32u;
    let row = folded_block(group, groups) / across;
    if row >= args.rows {
        return;
    }
    let block = folded_block(group, groups) % across * 32u + thread / 8u;
    let part = thread % 8u;
    var values = vec4u();
    if block < args.k_blocks {
        values = stage(row * args.k_blocks + block, part);
    }
    let exponent = exponent_of(row, thread);
    if block == 0u && part == 0u {
        row_exponents[args.row_exponents / 4u + row] = exponent;
    }
    let steps = (args.k_blocks + 3u) / 4u;
    if block / 4u < steps {
        let is_kept = vec4(exponent != STRAY) & ((values << vec4u(1u)) != vec4u());
        let halves = vec4<f16>(bitcast<vec4f>(select(vec4u(), values - u32(exponent << 23u), is_kept)));
        let half = row / 16u * 2u * steps + block / 4u * 2u + part / 4u;
        let at = args.staged_f16 / 2u + (half * 16u + row % 16u) * 64u + block % 4u * 8u + part / 2u % 2u * 32u + part % 2u;
        staged_f16[at] = halves.x;
        staged_f16[at + 2u] = halves.y;
        staged_f16[at + 4u] = halves.z;
        staged_f16[at + 6u] = halves.w;
    }
}
