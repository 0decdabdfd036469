// Solves the leaves of divide and conquer by implicit QL. An invocation has one row of a leaf's eigenvectors, and its
// own copy of the leaf.

#include "common.wgsl"

const THREADS = 32u;
const MOST_SWEEPS_EACH = 30u;
const LEAF_EXPONENT = 16;
#if DOUBLE
const NEGLIGIBLE = real(0x1p-38);
#else
const NEGLIGIBLE = real(0x1p-9);
#endif

// [entry][invocation]. e[i] lies between d[i] and d[i + 1].
var<workgroup> d: array<array<real, THREADS>, THREADS>;
var<workgroup> e: array<array<real, THREADS>, THREADS>;
var<workgroup> z: array<array<real, THREADS>, THREADS>;
var<workgroup> ranks: array<u32, THREADS>;

fn sweep(own: u32, first: u32, last: u32) {
    let ratio = over(d[first + 1u][own] - d[first][own], real(2) * e[first][own]);
    var below = d[last][own];
    var carried = z[last][own];
    var g = below - d[first][own] + over(e[first][own], ratio + with_sign(root(ratio * ratio + ONE), ratio));
    var sine = ONE;
    var cosine = ONE;
    var moved = ZERO;
    for (var i = last; i > first; i--) {
        let above = d[i - 1u][own];
        let entry = z[i - 1u][own];
        let bulge = sine * e[i - 1u][own];
        let kept = cosine * e[i - 1u][own];
        let squares = g * g + bulge * bulge;
        let inverse = reciprocal_root(max(squares, TINY_SQUARES));
        sine = bulge * inverse;
        cosine = select(g * inverse, ONE, squares < TINY_SQUARES);
        e[i][own] = squares * inverse;
        let lower = below - moved;
        let turned = (above - lower) * sine + real(2) * cosine * kept;
        moved = sine * turned;
        d[i][own] = lower + moved;
        g = cosine * turned - kept;
        below = above;
        z[i][own] = sine * entry + cosine * carried;
        carried = cosine * entry - sine * carried;
    }
    d[first][own] = below - moved;
    z[first][own] = carried;
    e[first][own] = g;
    e[last][own] = ZERO;
}

// Returns whether it converged.
fn diagonalise(own: u32, size: u32) -> bool {
    var first = 0u;
    for (var sweeps = 0u; sweeps < MOST_SWEEPS_EACH * size; sweeps++) {
        while first + 1u < size && abs(e[first][own]) <= NEGLIGIBLE {
            first++;
        }
        if first + 1u == size {
            return true;
        }
        var last = first + 1u;
        while last + 1u < size && abs(e[last][own]) > NEGLIGIBLE {
            last++;
        }
        sweep(own, first, last);
    }
    return false;
}

@compute @workgroup_size(THREADS)
fn eigh_leaves(@builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,
               @builtin(local_invocation_index) own: u32) {
    let row = own % args.width;
    let leaves = (args.n + args.width - 1u) / args.width;
    let together = THREADS / args.width;
    let leaf = folded_block(group, groups) * together + own / args.width;
    let matrix = leaf / leaves;
    let start = leaf % leaves * args.width;
    let size = min(args.width, args.n - start);
    let has_row = own / args.width < together && matrix < args.batch && row < size;
    let diagonal = args.tridiagonal / REAL_BYTES + matrix * 2u * args.n + start;
    let beside = diagonal + args.n;

    var value = ZERO;
    if has_row {
        for (var i = 0u; i < size; i++) {
            d[i][own] = tridiagonal[diagonal + i];
            e[i][own] = select(ZERO, tridiagonal[beside + min(i + 1u, args.n - start - 1u)], start + i + 1u < args.n);
            z[i][own] = select(ZERO, ONE, i == row);
        }
        d[0][own] -= abs(tridiagonal[beside]);
        d[size - 1u][own] -= abs(e[size - 1u][own]);
        e[size - 1u][own] = ZERO;
        var peak = 0u;
        for (var i = 0u; i < size; i++) {
            peak = max(peak, max(bits_of(d[i][own]), bits_of(e[i][own])));
        }
        let exponent = unit_exponent(peak) + LEAF_EXPONENT;
        for (var i = 0u; i < size; i++) {
            d[i][own] = scaled(d[i][own], exponent);
            e[i][own] = scaled(e[i][own], exponent);
        }
        let has_converged = diagonalise(own, size);
        value = bitcast<real>(select(not_a_number(), scale_stored(bitcast<Stored>(d[row][own]), -exponent), has_converged));
        let key = key_of(d[row][own]);
        var rank = 0u;
        for (var i = 0u; i < size; i++) {
            rank += u32(key_of(d[i][own]) < key || (key_of(d[i][own]) == key && i < row));
        }
        ranks[own] = rank;
    }
    barrier();  // the ranks are whole, and the diagonal has been read
    if !has_row {
        return;
    }
    tridiagonal[diagonal + ranks[own]] = value;
    let first = args.vectors / REAL_BYTES + matrix * args.vector_strides_matrix + (start + row) * args.vector_strides_row;
    for (var j = 0u; j < size; j++) {
        vectors[first + (start + ranks[own - row + j]) * args.vector_strides_column] = z[j][own];
    }
}
