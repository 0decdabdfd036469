// Adds up each token's experts, in the order in which it lists them, an output to an invocation. An id that names no
// expert adds nothing.

#include "ids.wgsl"
#include "values.wgsl"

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
            let output = outputs[args.outputs / 4u + row * args.columns + index % args.columns];
            sum += bitcast<f32>(gate) * bitcast<f32>(output);
            is_sound &= is_finite(gate) && is_finite(output);
        }
    }
    store_value(args.c_type, index, select(NAN, bitcast<u32>(sum), is_sound));
}
