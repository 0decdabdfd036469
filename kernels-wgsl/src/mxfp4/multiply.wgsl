// C = A B^T. A is plain MXFP4 if QUANTIZED, and else of type TYPE, as C always is.

struct Arguments { a: u32, a_scales: u32, codes: u32, scales: u32, c: u32, m: u32, n: u32, blocks: u32 }

@group(0) @binding(0) var<uniform> args: Arguments;
@group(0) @binding(1) var<storage, read_write> a: array<u32>;
@group(0) @binding(2) var<storage, read_write> a_scales: array<u32>;
@group(0) @binding(3) var<storage, read_write> codes: array<u32>;
@group(0) @binding(4) var<storage, read_write> scales: array<u32>;
// Atomic, because two rows of odd length share a word.
@group(0) @binding(5) var<storage, read_write> c: array<atomic<u32>>;

fn load_a(block: u32, part: u32) -> vec4u {
    if QUANTIZED == 1 {
        let at = args.a_scales + block;
        return decode_four(a[args.a / 4u + 4u * block + part / 2u], part, byte_of(a_scales[at / 4u], at));
    }
    return load_values(block, part);
}

@compute @workgroup_size(THREADS)
fn mxfp4_multiply(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                  @builtin(local_invocation_index) thread: u32) {
    let across = (args.n + SIDE - 1u) / SIDE;
    let first_m = folded_block(group, groups) / across * SIDE;
    let first_n = folded_block(group, groups) % across * SIDE;
    if first_m >= args.m {
        return;
    }
    // Rows beyond the edge repeat the last one, and their outputs are dropped.
    let m = first_m + thread / 8u;
    let sums = sums_of(thread, min(m, args.m - 1u), first_n, vec2u());
    for (var e = 0u; e < 4u; e++) {
        let column = first_n + thread % 8u * 4u + e;
        if m < args.m && column < args.n {
            let at = args.c / 2u + m * args.n + column;
            atomicAnd(&c[at / 2u], ~(0xffffu << (at % 2u * 16u)));
            atomicOr(&c[at / 2u], narrow_16(TYPE, sums[e]) << (at % 2u * 16u));
        }
    }
}
