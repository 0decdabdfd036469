// The third stage of a merge. An invocation puts one eigenvalue in its place, and finds the weight of one pole for which
// the computed roots are exact.

#include "merge.wgsl"

const NEAR_ONE = real(0.5f / f32(CHUNK));

fn exact_square(node: Node, slot: u32, count: u32) -> real {
    let poles = reals_of(node, POLE);
    let own = reals[poles + slot];
    var product = ONE;
    for (var first = 0u; first < count; first += CHUNK) {
        var excess = ZERO;
        for (var j = first; j < min(first + CHUNK, count); j++) {
            let pole = reals[poles + j];
            let origin = reals[reals_of(node, ORIGIN) + j];
            let offset = reals[reals_of(node, OFFSET) + j];
            let inverse = over(ONE, select(pole - own, ONE, j == slot));
            let factor = rounded(rounded(origin - own) + offset) * inverse;
            let beyond_one = rounded(rounded(origin - pole) + offset) * inverse;
            let is_near_one = j != slot && abs(beyond_one) < NEAR_ONE;
            excess += select(ZERO, fma(excess, beyond_one, beyond_one), is_near_one);
            product *= select(factor, ONE, is_near_one);
        }
        product = fma(product, excess, product);
    }
    return product;
}

@compute @workgroup_size(THREADS)
fn eigh_weights(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                @builtin(local_invocation_index) thread: u32) {
    let index = folded_block(group, groups) * THREADS + thread;
    let node = node_of(index / args.level_n, index % args.level_n);
    if node.matrix >= args.level_batch {
        return;
    }
    let slot = index % args.level_n - node.start;
    let count = integers[integers_of(node, POLE_COUNT)];
    let values = reals_of(node, EIGENVALUE);
    let key = key_of(reals[values + slot]);
    var rank = 0u;
    for (var j = 0u; j < node.size; j++) {
        let other = key_of(reals[values + j]);
        rank += u32(other < key || (other == key && j < slot));
    }
    if slot < count {
        let own = reals_of(node, WEIGHT) + slot;
        reals[own] = with_sign(root(exact_square(node, slot, count)), reals[own]);
    }
    integers[integers_of(node, SLOT_BY_RANK) + rank] = slot;
    tridiagonal[args.tridiagonal / REAL_BYTES + node.matrix * 2u * args.level_n + node.start + rank] = reals[values + slot];
}
