// The first stage of a merge: sorts the halves' eigenvalues together, and deflates. A workgroup has one node.

#include "merge.wgsl"

fn count_before(first: u32, count: u32, key: Stored, or_equal: bool) -> u32 {
    var low = 0u;
    for (var high = count; low < high;) {
        let middle = (low + high) / 2u;
        let other = key_of(tridiagonal[first + middle]);
        let is_before = other < key || (or_equal && other == key);
        low = select(low, middle + 1u, is_before);
        high = select(middle, high, is_before);
    }
    return low;
}

struct Pole { value: real, weight: real, squares: real, lost: real }

fn deflate(node: Node, rho: real) {
    let values = reals_of(node, SORTED_VALUE);
    let largest = max(max(abs(reals[values]), abs(reals[values + node.size - 1u])), max(rho, ONE));
    let tolerance = real(2) * EPSILON * largest;
    let root_rho = root(rho);
    var poles = 0u;
    var back = node.size;
    var last = Pole();
    for (var place = 0u; place < node.size; place++) {
        let value = reals[values + place];
        let weight = reals[reals_of(node, SORTED_WEIGHT) + place];
        let gap = rounded(value - last.value);
        let more = rounded(weight * weight + last.lost);
        let squares = rounded(last.squares + more);
        var cosine = ZERO;
        var sine = ONE;
        var slot = back - 1u;
        if rho * abs(weight) <= tolerance {
            back = slot;
            reals[reals_of(node, POLE) + slot] = value;
        } else if poles > 0u && abs(gap * weight * last.weight) <= tolerance * squares {
            let joined = root(squares);
            cosine = over(weight, joined);
            sine = over(last.weight, joined);
            let shift = cosine * cosine * gap;
            back = slot;
            reals[reals_of(node, POLE) + slot] = value - shift;
            last = Pole(min(last.value + shift, value), joined, squares, more - rounded(squares - last.squares));
        } else {
            cosine = ONE;
            sine = ZERO;
            slot = max(poles, 1u) - 1u;
            poles++;
            last = Pole(value, weight, weight * weight, ZERO);
        }
        reals[reals_of(node, COSINE) + place] = cosine;
        reals[reals_of(node, SINE) + place] = sine;
        integers[integers_of(node, SLOT) + place] = slot;
        if poles > 0u {
            reals[reals_of(node, POLE) + poles - 1u] = last.value;
            reals[reals_of(node, WEIGHT) + poles - 1u] = last.weight * root_rho;
        }
    }
    integers[integers_of(node, POLE_COUNT)] = poles;
}

@compute @workgroup_size(THREADS)
fn eigh_deflate(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
                @builtin(local_invocation_index) thread: u32) {
    let nodes = (args.level_n + args.level_width - 1u) / args.level_width;
    let matrix = folded_block(group, groups) / nodes;
    if matrix >= args.level_batch {
        return;
    }
    let node = node_of(matrix, folded_block(group, groups) % nodes * args.level_width);
    let values = args.tridiagonal / REAL_BYTES + matrix * 2u * args.level_n + node.start;
    var joint = ZERO;
    if node.half < node.size {
        joint = tridiagonal[values + args.level_n + node.half];
    }
    for (var i = thread; i < node.size; i += THREADS) {
        let is_second = i >= node.half;
        let value = tridiagonal[values + i];
        let others = select(node.size - node.half, node.half, is_second);
        let before = count_before(values + select(node.half, 0u, is_second), others, key_of(value), is_second);
        let place = select(i, i - node.half, is_second) + before;
        let row = node.start + node.half - u32(!is_second);
        let entry = halves[args.halves / REAL_BYTES + matrix * args.half_strides_matrix + row * args.half_strides_row + (node.start + i) * args.half_strides_column];
        reals[reals_of(node, SORTED_VALUE) + place] = value;
        reals[reals_of(node, SORTED_WEIGHT) + place] = select(entry, -entry, is_second && joint < ZERO);
        integers[integers_of(node, ROW) + place] = i;
    }
    barrier();
    if thread == 0u {
        deflate(node, abs(joint));
    }
}
