// Copies a matrix from one layout to another, a span to an invocation, and zeroes the new padding.

#include "encoding.wgsl"
#include "layouts.wgsl"

// The halves of a block's codes that a span has.
const HALVES = 2u / BLOCK_SPANS;

// Where a span's codes and its scale lie, counted in spans. The prepacked layout keeps a block's spans together. The
// others treat each span as they would a block.
fn places(kind: u32, r: u32, span: u32) -> vec2u {
    let together = select(1u, BLOCK_SPANS, kind == PREPACKED);
    let count = (args.k_spans + together - 1u) / together;
    let g = span / together;
    return vec2u(codes_index(kind, r, g, count), scale_index(kind, r, g, count)) * together + span % together;
}

@compute @workgroup_size(THREADS)
fn mxfp4_convert(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                 @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let r = index / args.padded_spans;
    let span = index % args.padded_spans;
    if args.has_tensor_scales != 0u && r < args.rows && span == 0u {
        new_tensor_scales[args.new_tensor_scales / 4u + r] = tensor_scales[args.tensor_scales / 4u + r];
    }
    if r >= args.padded_rows || args.k_spans == 0u {
        return;
    }
    let real = r < args.rows && span < args.k_spans;
    let old_places = places(args.old_layout, r, span);
    let new_places = places(args.new_layout, r, span);
    var scale = 0u;
    if real {
        scale = byte_of(scales[(args.scales + old_places.y) / 4u], args.scales + old_places.y);
    }
    let at = args.new_scales + new_places.y;
    atomicAnd(&new_scales[at / 4u], ~(0xffu << (at % 4u * 8u)));
    atomicOr(&new_scales[at / 4u], scale << (at % 4u * 8u));
    // Only the prepacked layout pads its codes, and it pads them as it does its scales.
    for (var half = 0u; half < HALVES && (real || args.new_layout == PREPACKED); half++) {
        var words = vec2u();
        if real {
            words = codes[args.codes / 8u + HALVES * old_places.x + half];
        }
        new_codes[args.new_codes / 8u + HALVES * new_places.x + half] = words;
    }
}
