// The first stage of a merge: sorts the halves' eigenvalues together, and deflates. A block has one node.
//
// A value with a negligible weight is an eigenvalue already. Of two that are close, a reflection leaves one with all of
// their weight. Each place in the sorted order gets a slot and a reflection, for vectors.cu to undo in reverse:
//
//     a negligible weight    its own slot, from the back     (cosine, sine) = (0, 1)
//     close to the last pole the slot of what is deflated    the reflection
//     a new pole             the slot of the pole before     (1, 0)

#include "arguments/deflate.cuh"
#include "merge.cuh"

// How many of the ascending `values` come before `key`, with those that equal it if `or_equal`.
DEVICE int count_before(const real* values, int count, Key key, bool or_equal) {
    int low = 0;
    for (int high = count; low < high;) {
        const int middle = (low + high) / 2;
        const bool is_before = or_equal ? key_of(values[middle]) <= key : key_of(values[middle]) < key;
        low = is_before ? middle + 1 : low;
        high = is_before ? high : middle;
    }
    return low;
}

// The last pole so far. Its squared weight is a compensated sum, since it may take in thousands of tiny ones.
struct Pole {
    real value, weight, squares, lost;
};

DEVICE void deflate(const Node& node, real rho) {
    const real *const values = node[SORTED_VALUE], *const weights = node[SORTED_WEIGHT];
    const real largest = max(max(absolute(values[0]), absolute(values[node.size - 1])), max(rho, real(1)));
    const real tolerance = 2 * EPSILON * largest, root_rho = root(rho);
    int poles = 0, back = node.size;
    Pole last = {};
    real next_value = values[0], next_weight = weights[0];
    for (int place = 0; place < node.size; ++place) {
        const real value = next_value, weight = next_weight, gap = value - last.value;
        next_value = values[min(place + 1, node.size - 1)];
        next_weight = weights[min(place + 1, node.size - 1)];
        const real more = fused(weight, weight, last.lost), squares = last.squares + more;
        real cosine = 0, sine = 1;
        int slot;
        if (rho * absolute(weight) <= tolerance) {
            slot = --back;
            node[POLE][slot] = value;
        } else if (poles > 0 && absolute(gap * weight * last.weight) <= tolerance * squares) {
            const real length = root(squares);
            cosine = weight / length;
            sine = last.weight / length;
            const real shift = cosine * cosine * gap;
            slot = --back;
            node[POLE][slot] = value - shift;
            last = {min(last.value + shift, value), length, squares, more - (squares - last.squares)};
        } else {
            cosine = 1;
            sine = 0;
            slot = max(poles++ - 1, 0);
            last = {value, weight, weight * weight, 0};
        }
        node[COSINE][place] = cosine;
        node[SINE][place] = sine;
        node[SLOT][place] = slot;
        if (poles > 0) {
            node[POLE][poles - 1] = last.value;
            node[WEIGHT][poles - 1] = last.weight * root_rho;
        }
    }
    *node[POLE_COUNT] = poles;
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_deflate(const Arguments args) {
    const i64 nodes = (args.level.n + args.level.width - 1) / args.level.width, matrix = folded_block() / nodes;
    if (matrix >= args.level.batch) return;
    const Node node(args, matrix, folded_block() % nodes * args.level.width);
    const real* const values = args.tridiagonal.get() + matrix * 2 * node.n + node.start;
    const real* const halves = args.halves.get() + place_of(args.half_strides, matrix, node.start, node.start);
    const real joint = node.half < node.size ? values[node.n + node.half] : 0;
    for (int i = threadIdx.x; i < node.size; i += THREADS) {
        const bool is_second = i >= node.half;
        const Key key = key_of(values[i]);
        const int place = is_second ? i - node.half + count_before(values, node.half, key, true)
                                    : i + count_before(values + node.half, node.size - node.half, key, false);
        const real entry = halves[place_of(args.half_strides, 0, node.half - !is_second, i)];
        node[SORTED_VALUE][place] = values[i];
        node[SORTED_WEIGHT][place] = is_second && joint < 0 ? -entry : entry;
        node[ROW][place] = i;
    }
    __syncthreads();
    if (threadIdx.x == 0) deflate(node, absolute(joint));
}
