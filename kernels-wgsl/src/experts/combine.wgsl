// Adds up each token's experts, in the order in which it lists them, an output to an invocation. An id that names no
// expert adds nothing.

struct Arguments {
    parts: u32, routing: u32, gates: u32, c: u32,
    tokens: u32, columns: u32, top_k: u32, experts: u32, words: u32, gates_type: u32, c_type: u32,
}

@group(0) @binding(0) var<uniform> args: Arguments;
// [token][choice][column]
@group(0) @binding(1) var<storage, read_write> parts: array<u32>;
@group(0) @binding(2) var<storage, read_write> routing: array<u32>;
@group(0) @binding(3) var<storage, read_write> gates: array<u32>;
@group(0) @binding(4) var<storage, read_write> c: array<atomic<u32>>;

@compute @workgroup_size(256)
fn experts_combine(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                   @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * 256u + thread;
    if index / args.columns >= args.tokens {
        return;
    }
    let first = index / args.columns * args.top_k;
    var sum = 0f;
    var is_sound = true;
    for (var row = first; row < first + args.top_k; row++) {
        if expert_of(row) < args.experts {
            let gate = value_in(gates[word_of(args.gates, args.gates_type, row)], args.gates, args.gates_type, row);
            let part = parts[args.parts / 4u + row * args.columns + index % args.columns];
            sum += bitcast<f32>(gate) * bitcast<f32>(part);
            is_sound &= is_finite(gate) && is_finite(part);
        }
    }
    store_value(args.c_type, index, select(NAN, bitcast<u32>(sum), is_sound));
}
