// The last stage of a merge: a thread writes one eigenvector, in the basis of the halves' own.
//
// Over the slots, a root's vector is weight / (pole - root), normalised, and that of a deflated value is a unit vector.
// The thread takes it back through deflate.cu's reflections, each of which joins one slot to a carried entry.

#include "arguments/vectors.cuh"
#include "merge.cuh"
#include "reciprocals.cuh"

// The places whose loads are in flight together.
constexpr int GROUP = 8;

extern "C" __global__ void __launch_bounds__(THREADS) eigh_vectors(const Arguments args) {
    const Place place(args.level);
    if (place.matrix >= args.level.batch) return;
    const Node node(args, place.matrix, place.row);
    const int own = node[SLOT_BY_RANK][place.row - node.start], count = node.poles();
    const real *const poles = node[POLE], *const weights = node[WEIGHT];
    const real origin = node[ORIGIN][own], offset = node[OFFSET][own];
    const int terms = own < count ? count : 0;
    auto term = [&](int slot) { return weights[slot] * reciprocal(poles[slot] - origin - offset); };

    real squares = terms == 0;
    for (int first = 0; first < terms; first += CHUNK) {
        real chunk = 0;
        const int end = min(first + CHUNK, terms);
#pragma unroll 8
        for (int slot = first; slot < end; ++slot)
            chunk = fused(term(slot), term(slot), chunk);
        squares += chunk;
    }
    const real scale = reciprocal_root(squares);

    real* const column = args.mixing.get() + place_of(args.mixing_strides, node.matrix, node.start, place.row);
    real carried = terms > 0 ? -scale * term(terms - 1) : 0;
    for (int last = node.size - 1; last >= 0; last -= GROUP) {
        real entries[GROUP];
        int rows[GROUP];
#pragma unroll
        for (int i = 0; i < GROUP; ++i) {
            const int at = max(last - i, 0), slot = node[SLOT][at];
            const real of_root = scale * term(slot), joined = slot < terms ? of_root : slot == own;
            const real cosine = node[COSINE][at], sine = node[SINE][at];
            rows[i] = node[ROW][at];
            entries[i] = fused(cosine, carried, sine * joined);
            carried = fused(sine, carried, -cosine * joined);
        }
#pragma unroll
        for (int i = 0; i < GROUP; ++i)
            if (i <= last) column[rows[i] * args.mixing_strides.row] = entries[i];
    }
}
