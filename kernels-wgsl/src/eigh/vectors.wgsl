// The last stage of a merge: an invocation writes one eigenvector, in the basis of the halves' own.

#include "merge.wgsl"

fn term(node: Node, slot: u32, origin: real, offset: real) -> real {
    return over(reals[reals_of(node, WEIGHT) + slot], rounded(reals[reals_of(node, POLE) + slot] - origin) - offset);
}

@compute @workgroup_size(THREADS)
fn eigh_vectors(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let column = index % args.level_n;
    let node = node_of(index / args.level_n, column);
    if node.matrix >= args.level_batch {
        return;
    }
    let own = integers[integers_of(node, SLOT_BY_RANK) + column - node.start];
    let count = integers[integers_of(node, POLE_COUNT)];
    let origin = reals[reals_of(node, ORIGIN) + own];
    let offset = reals[reals_of(node, OFFSET) + own];
    let terms = select(0u, count, own < count);

    var squares = select(ZERO, ONE, terms == 0u);
    for (var first = 0u; first < terms; first += CHUNK) {
        var chunk = ZERO;
        for (var slot = first; slot < min(first + CHUNK, terms); slot++) {
            let entry = term(node, slot, origin, offset);
            chunk += entry * entry;
        }
        squares += chunk;
    }
    let scale = reciprocal_root(squares);

    let top = args.mixing / REAL_BYTES + node.matrix * args.mixing_strides_matrix + node.start * args.mixing_strides_row + column * args.mixing_strides_column;
    var carried = ZERO;
    if terms > 0u {
        carried = -scale * term(node, terms - 1u, origin, offset);
    }
    for (var left = node.size; left > 0u; left--) {
        let place = left - 1u;
        let slot = integers[integers_of(node, SLOT) + place];
        var joined = select(ZERO, ONE, slot == own);
        if slot < terms {
            joined = scale * term(node, slot, origin, offset);
        }
        let cosine = reals[reals_of(node, COSINE) + place];
        let sine = reals[reals_of(node, SINE) + place];
        mixing[top + integers[integers_of(node, ROW) + place] * args.mixing_strides_row] = cosine * carried + sine * joined;
        carried = sine * carried - cosine * joined;
    }
}
