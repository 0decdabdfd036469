// Solves the diagonal blocks at the leaves of divide and conquer, by implicit QL with Wilkinson's shift (Bowdler,
// Martin, Reinsch and Wilkinson, 1968). Each block's eigenvalues replace its diagonal, in ascending order.
//
// A thread has one row of a leaf's eigenvectors, and a copy of the leaf on which it repeats the scalar work, so the
// iteration has no barrier. Leaves of up to 16 rows share a block.

#include "arguments/leaves.cuh"
#include "reciprocals.cuh"

constexpr int THREADS = 32;
// As LAPACK allows. Fewer than two is usual.
constexpr int MOST_SWEEPS_EACH = 30;
// A leaf's largest entry is scaled to 2 to this power, so that no bulge's square underflows.
constexpr int LEAF_EXPONENT = 16;
constexpr real NEGLIGIBLE = EPSILON / 4 * (1 << LEAF_EXPONENT);

// A thread's own vector in shared memory.
struct Own {
    real* first;

    DEVICE real& operator[](int i) const { return first[i * THREADS]; }
};

// Chases a bulge from row `last` up to row `first`. e[i] lies between d[i] and d[i + 1].
DEVICE void sweep(Own d, Own e, Own z, int first, int last) {
    const real ratio = (d[first + 1] - d[first]) / (2 * e[first]);
    real below = d[last], carried = z[last];
    real g = below - d[first] + e[first] / (ratio + with_sign(root(fused(ratio, ratio, 1)), ratio));
    real sine = 1, cosine = 1, moved = 0;
    for (int i = last - 1; i >= first; --i) {
        const real above = d[i], beside = e[i], entry = z[i];
        const real bulge = sine * beside, kept = cosine * beside, squares = fused(g, g, bulge * bulge);
        const real inverse = reciprocal_root(max(squares, TINY_SQUARES));
        sine = bulge * inverse;
        cosine = squares < TINY_SQUARES ? 1 : g * inverse;
        e[i + 1] = squares * inverse;
        const real lower = below - moved, turned = fused(above - lower, sine, 2 * cosine * kept);
        moved = sine * turned;
        d[i + 1] = lower + moved;
        g = fused(cosine, turned, -kept);
        below = above;
        z[i + 1] = fused(sine, entry, cosine * carried);
        carried = fused(cosine, entry, -sine * carried);
    }
    d[first] = below - moved;
    z[first] = carried;
    e[first] = g;
    e[last] = 0;
}

// Returns whether it converged.
DEVICE bool diagonalise(Own d, Own e, Own z, int size) {
    int first = 0;
    for (int sweeps = 0; sweeps < MOST_SWEEPS_EACH * size; ++sweeps) {
        while (first < size - 1 && absolute(e[first]) <= NEGLIGIBLE)
            ++first;
        if (first == size - 1) return true;
        int last = size - 1;
#pragma unroll 4
        for (int i = size - 2; i > first; --i)
            last = absolute(e[i]) <= NEGLIGIBLE ? i : last;
        sweep(d, e, z, first, last);
    }
    return false;
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_leaves(const Arguments args) {
    const int n = args.n, width = args.width, thread = threadIdx.x, row = thread % width;
    const int leaves = (n + width - 1) / width, together = THREADS / width;
    const i64 leaf = folded_block() * together + thread / width, matrix = leaf / leaves;
    const int start = leaf % leaves * width, size = min(width, n - start);
    const bool has_row = thread / width < together && matrix < args.batch && row < size;
    real* const shared = reinterpret_cast<real*>(shared_memory());
    const Own d = {shared + thread}, e = {d.first + width * THREADS}, z = {e.first + width * THREADS};
    int* const ranks = reinterpret_cast<int*>(shared + 3 * width * THREADS) + thread - row;
    real *const diagonal = args.tridiagonal.get() + matrix * 2 * n + start, *const beside = diagonal + n;

    real value = 0;
    if (has_row) {
        for (int i = 0; i < size; ++i) {
            d[i] = diagonal[i];
            e[i] = start + i + 1 < n ? beside[i + 1] : 0;
            z[i] = i == row;
        }
        // What joins two leaves is a matrix of rank one, which the merge adds again.
        d[0] -= absolute(beside[0]);
        d[size - 1] -= absolute(e[size - 1]);
        e[size - 1] = 0;
        u32 peak = 0;
        for (int i = 0; i < size; ++i)
            peak = max(peak, max(magnitude_bits(d[i]), magnitude_bits(e[i])));
        const int exponent = unit_exponent(peak) + LEAF_EXPONENT;
        for (int i = 0; i < size; ++i) {
            d[i] = scale_by(d[i], exponent);
            e[i] = scale_by(e[i], exponent);
        }
        value = diagonalise(d, e, z, size) ? scale_by(d[row], -exponent) : not_a_number();
        int rank = 0;
        for (int i = 0; i < size; ++i)
            rank += i < row ? key_of(d[i]) <= key_of(d[row]) : key_of(d[i]) < key_of(d[row]);
        ranks[row] = rank;
    }
    __syncthreads();  // the ranks are whole, and the diagonal has been read
    if (!has_row) return;
    diagonal[ranks[row]] = value;
    real* const vectors = args.vectors.get() + place_of(args.vector_strides, matrix, start + row, start);
    for (int j = 0; j < size; ++j)
        vectors[ranks[j] * args.vector_strides.column] = z[j];
}
