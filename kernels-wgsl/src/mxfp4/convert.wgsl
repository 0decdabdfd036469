// Copies MXFP4 from one layout to another, a block to an invocation, and zeroes the new padding.

#include "format.wgsl"
#include "layouts.wgsl"

@compute @workgroup_size(THREADS)
fn mxfp4_convert(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                 @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let r = index / args.padded_blocks;
    let g = index % args.padded_blocks;
    if r >= args.padded_rows {
        return;
    }
    let real = r < args.rows && g < args.k_blocks;
    var block = vec4u();
    var scale = 0u;
    if real {
        let at = args.scales + scale_index(args.old_layout, r, g, args.k_blocks);
        scale = byte_of(scales[at / 4u], at);
        block = codes[args.codes / 16u + codes_index(args.old_layout, r, g, args.k_blocks)];
    }
    let at = args.new_scales + scale_index(args.new_layout, r, g, args.k_blocks);
    atomicAnd(&new_scales[at / 4u], ~(0xffu << (at % 4u * 8u)));
    atomicOr(&new_scales[at / 4u], scale << (at % 4u * 8u));
    // Only the prepacked layout pads its codes, and it pads them as it does its scales.
    if real || args.new_layout == PREPACKED {
        new_codes[args.new_codes / 16u + codes_index(args.new_layout, r, g, args.k_blocks)] = block;
    }
}
