// The third stage of a merge. A thread puts one eigenvalue in its place, and finds the weight of one pole for which the
// computed roots are exact (Gu and Eisenstat, 1995). Vectors made from those weights are orthogonal, however close the
// roots are:
//
//     weight[i]^2 = (root[i] - pole[i]) times the product over j != i of (root[j] - pole[i]) / (pole[j] - pole[i]).

#include "arguments/weights.cuh"
#include "merge.cuh"
#include "reciprocals.cuh"

// A factor within this of 1 is kept as its difference from 1.
constexpr real NEAR_ONE = real(1) / (2 * CHUNK);

DEVICE real exact_square(const Node& node, int slot, int count) {
    const real *const poles = node[POLE], *const origins = node[ORIGIN], *const offsets = node[OFFSET];
    const real own = poles[slot];
    real product = 1;
    for (int first = 0; first < count; first += CHUNK) {
        real excess = 0;
        const int end = min(first + CHUNK, count);
#pragma unroll 8
        for (int j = first; j < end; ++j) {
            const real inverse = reciprocal(j == slot ? 1 : poles[j] - own);
            const real factor = (origins[j] - own + offsets[j]) * inverse;
            const real beyond_one = (origins[j] - poles[j] + offsets[j]) * inverse;
            const bool is_near_one = j != slot && absolute(beyond_one) < NEAR_ONE;
            excess += is_near_one ? fused(excess, beyond_one, beyond_one) : 0;
            product *= is_near_one ? 1 : factor;
        }
        product = fused(product, excess, product);
    }
    return product;
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_weights(const Arguments args) {
    const Place place(args.level);
    if (place.matrix >= args.level.batch) return;
    const Node node(args, place.matrix, place.row);
    const int slot = place.row - node.start, count = node.poles();
    const real* const values = node[EIGENVALUE];
    const Key key = key_of(values[slot]);
    int rank = 0;
#pragma unroll 8
    for (int j = 0; j < node.size; ++j)
        rank += j < slot ? key_of(values[j]) <= key : key_of(values[j]) < key;
    if (slot < count) node[WEIGHT][slot] = with_sign(root(exact_square(node, slot, count)), node[WEIGHT][slot]);
    node[SLOT_BY_RANK][rank] = slot;
    args.tridiagonal.get()[node.matrix * 2 * node.n + node.start + rank] = values[slot];
}
