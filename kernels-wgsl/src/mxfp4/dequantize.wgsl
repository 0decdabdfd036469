// Decodes plain MXFP4 to values of type TYPE, eight to an invocation.

struct Arguments { values: u32, codes: u32, scales: u32, blocks: u32 }

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> values: array<u32>;
@group(0) @binding(2) var<storage, read_write> codes: array<u32>;
@group(0) @binding(3) var<storage, read_write> scales: array<u32>;

@compute @workgroup_size(THREADS)
fn mxfp4_dequantize(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                    @builtin(local_invocation_index) thread: u32) {
    let word = folded_block(group, groups) * THREADS + thread;
    if word >= 4u * args.blocks {
        return;
    }
    let packed = codes[args.codes / 4u + word];
    let at = args.scales + word / 4u;
    let scale = byte_of(scales[at / 4u], at);
    for (var pair = 0u; pair < 4u; pair++) {
        let first = decode(packed >> (8u * pair), scale);
        let second = decode(packed >> (8u * pair + 4u), scale);
        if TYPE == F32 {
            values[args.values / 4u + 8u * word + 2u * pair] = first;
            values[args.values / 4u + 8u * word + 2u * pair + 1u] = second;
        } else {
            values[args.values / 4u + 4u * word + pair] = narrow_16(TYPE, first) | (narrow_16(TYPE, second) << 16u);
        }
    }
}
