// LEAF columns of a tall complex panel in one launch, for when few matrices share the device. The convention and the
// scaling are those of complex_panel.cu.
//
// Each later column of the panel has a block, which factors the leaf for itself in registers, and takes its own column
// along. None of them writes the leaf, since the others may yet have to read it. In the next launch, a *writer* block
// factors it once more, to the same bits, and stores it.

#include "arguments/complex_leaf.cuh"
#include "../dense/complex.cuh"

constexpr int WARPS = 8, THREADS = 32 * WARPS, OWN = LEAF;

// Rounds of `products` alternate between two.
struct Round {
    Complex shares[LEAF + 1][WARPS];
    Complex pivot_row[LEAF + 1];
};

static_assert(2 * sizeof(Round) == SHARED_BYTES, "the planner's size is out of date");

struct Leaf {
    // The leaf's columns and then the block's own, from the leaf's first diagonal entry down. Thread t has rows t,
    // t + THREADS and so on.
    Complex entries[LEAF + 1][ROWS_EACH];
    u32 rounds = 0;

    DEVICE static bool is_below(int slot, int j) { return slot > 0 || int(threadIdx.x) > j; }

    // Leaves the products of column j with itself and each later one, over the rows below j. The whole block must call
    // this.
    DEVICE const Round& products(int j) {
        Round& round = reinterpret_cast<Round*>(shared_memory())[rounds++ % 2];
#pragma unroll
        for (int column = j; column <= OWN; ++column) {
            Complex sum = {};
#pragma unroll
            for (int slot = 0; slot < ROWS_EACH; ++slot)
                if (is_below(slot, j)) sum = entries[j][slot].conjugate().times_plus(entries[column][slot], sum);
#pragma unroll
            for (int gap = 16; gap > 0; gap /= 2)
                sum = sum + Complex{__shfl_xor_sync(~0u, sum.re, gap), __shfl_xor_sync(~0u, sum.im, gap)};
            if (threadIdx.x % 32 == 0) round.shares[column][threadIdx.x / 32] = sum;
            if (threadIdx.x == j) round.pivot_row[column] = entries[column][0];
        }
        __syncthreads();
        return round;
    }

    DEVICE static Complex total(const Round& round, int column) {
        Complex sum = round.shares[column][0];
#pragma unroll
        for (int warp = 1; warp < WARPS; ++warp)
            sum = sum + round.shares[column][warp];
        return sum;
    }

    // Makes reflector j, applies it to the later columns, and returns its tau.
    DEVICE Complex reflect(int j) {
        const Round* round;
        real boost = 1;
#pragma unroll 1
        for (;; boost = BOOST) {
            round = &products(j);
            const Complex alpha = round->pivot_row[j];
            if (boost > 1 || total(*round, j).re >= TINY_SQUARES || absolute(alpha.re) + absolute(alpha.im) >= DOMINANT)
                break;
#pragma unroll
            for (int slot = 0; slot < ROWS_EACH; ++slot)
                if (is_below(slot, j - 1)) entries[j][slot] = entries[j][slot] * BOOST;
        }
        const Complex alpha = round->pivot_row[j];
        const real squares = total(*round, j).re;
        const bool is_identity = squares == 0 && alpha.im == 0;
        const real beta = is_identity ? alpha.re : -with_sign(root(alpha.squares() + squares), alpha.re);
        const Complex gap = {alpha.re - beta, alpha.im};
        const Complex inverse = is_identity ? Complex{} : gap.conjugate() * (1 / gap.squares());
        const Complex tau = is_identity ? Complex{} : Complex{-gap.re / beta, -gap.im / beta};
#pragma unroll
        for (int slot = 0; slot < ROWS_EACH; ++slot)
            if (is_below(slot, j)) entries[j][slot] = entries[j][slot] * inverse;
#pragma unroll
        for (int column = j + 1; column <= OWN; ++column) {
            const Complex weight = tau.conjugate() *
                                   inverse.conjugate().times_plus(total(*round, column), round->pivot_row[column]) *
                                   real(-1);
#pragma unroll
            for (int slot = 0; slot < ROWS_EACH; ++slot)
                if (is_below(slot, j))
                    entries[column][slot] = weight.times_plus(entries[j][slot], entries[column][slot]);
            if (threadIdx.x == j) entries[column][0] = entries[column][0] + weight;
        }
        if (threadIdx.x == j) entries[j][0] = {beta / boost, 0};
        return tau;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_complex_leaf(const __grid_constant__ Arguments args) {
    const int matrix = blockIdx.y, block = blockIdx.x, writers = args.writers, columns = args.columns;
    const bool is_writer = block < writers;
    const int first = is_writer ? args.first_written + LEAF * block : args.first_of_leaf, rows = args.rows - first;
    auto column_of = [&](int at) {
        return at < OWN ? first + at : is_writer ? columns : first + LEAF + block - writers;
    };
    auto entry = [&](int at, int slot) {
        real* const column = args.c.get() + place_of(args.c_strides, matrix, 0, column_of(at));
        return reinterpret_cast<Complex*>(column) + first + slot * THREADS + threadIdx.x;
    };
    auto exists = [&](int at, int slot) { return column_of(at) < columns && slot * THREADS + threadIdx.x < rows; };

    Leaf leaf;
#pragma unroll
    for (int at = 0; at <= OWN; ++at) {
#pragma unroll
        for (int slot = 0; slot < ROWS_EACH; ++slot)
            leaf.entries[at][slot] = exists(at, slot) ? *entry(at, slot) : Complex{};
    }
    Complex* const taus = reinterpret_cast<Complex*>(args.tau.get() + matrix * args.tau_stride) + first;
#pragma unroll
    for (int j = 0; j < LEAF; ++j) {
        const Complex tau = leaf.reflect(j);
        if (is_writer && threadIdx.x == 0 && first + j < columns) taus[j] = tau;
    }
#pragma unroll
    for (int at = 0; at <= OWN; ++at) {
#pragma unroll
        for (int slot = 0; slot < ROWS_EACH; ++slot)
            if ((is_writer || at == OWN) && exists(at, slot)) *entry(at, slot) = leaf.entries[at][slot];
    }
}
