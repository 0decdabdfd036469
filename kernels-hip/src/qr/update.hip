// C -= V (T^T (V^T C)) on the matrix cores, with the stages of the portable qr_update.
//
// The two large products are in `real`, or if SPLIT in three bf16 products of high and low parts, which keep 16 bits.
// The four waves take slices of 16 rows in turn, straight from memory, and each holds all four tiles of a 32 x 32 sum.
// Where one launch does both stages, a wave's first HELD slices of C stay in its registers between the two.

#include "arguments/update.cuh"
#include "../../../kernels-cuda/src/qr/portable.cuh"

constexpr int WAVES = THREADS / WAVE, ROUND_ROWS = 16 * WAVES, HELD = DOUBLE ? 4 : 8;

// A 32 x 32 matrix is [tile of reflectors][tile of columns], each as the matrix cores leave it.
struct UpdateShared {
    Reals waves[WAVES][THREADS], total[2][2][WAVE];
};

static_assert(sizeof(UpdateShared) == SHARED_BYTES, "the planner's size is out of date");

#if SPLIT
struct Operand {
    Vector<u32, 2> high, low;
};

DEVICE Operand operand(Floats x) {
    auto rounded = [](Floats y) {
        return __builtin_bit_cast(Floats, (__builtin_bit_cast(Words, y) + 0x8000u) & 0xffff0000u);
    };
    const Floats high = rounded(x), low = rounded(x - high);
    return {{top_halves(high.x, high.y), top_halves(high.z, high.w)},
            {top_halves(low.x, low.y), top_halves(low.z, low.w)}};
}

DEVICE Floats product(Operand a, Operand b) {
    return mfma_bf16(a.high, b.high, mfma_bf16(a.high, b.low, mfma_bf16(a.low, b.high, Floats{})));
}
#else
using Operand = Reals;

DEVICE Operand operand(Reals x) { return x; }
DEVICE Reals product(Operand a, Operand b) { return mfma(a, b, Reals{}); }
#endif

// A lane's part of 16 rows of the strip.
struct Slice {
    Reals halves[2];
};

struct Update {
    const Arguments& args;
    UpdateShared& shared = *reinterpret_cast<UpdateShared*>(shared_memory());
    const Place at{args.grid, folded_block()};
    const Matrix h{args.h.get(), args.grid, at.matrix};
    const int lane = threadIdx.x % WAVE, r = lane % 16, g = lane / 16;
    const i64 first_slice = at.first_row + 16 * wave_index();
    const i64 own_column = args.first_column + at.strip * WIDTH + r;
    Slice held[HELD];

    // The row of a tile in which a product leaves this lane's i-th sum. Its operands take K in the same order, so one
    // product's result is ready for the next.
    DEVICE int own_row(int i) const { return DOUBLE ? g + 4 * i : 4 * g + i; }

    DEVICE real v(i64 row, int reflector) const {
        const i64 diagonal = args.grid.top + reflector;
        return reflector < args.reflectors && row > diagonal && row < at.end_row ? h(row, diagonal)
                                                                                 : real(row == diagonal);
    }

    DEVICE bool in_c(i64 row, i64 column) const { return row < at.end_row && column < args.grid.n; }

    DEVICE Slice load(i64 first_row) const {
        Slice slice;
#pragma unroll
        for (int e = 0; e < 8; ++e) {
            const i64 row = first_row + own_row(e % 4), column = own_column + e / 4 * 16;
            slice.halves[e / 4][e % 4] = in_c(row, column) ? h(row, column) : 0;
        }
        return slice;
    }

    DEVICE void hold() {
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            held[i] = load(first_slice + i * ROUND_ROWS);
    }

    // Calls visit(first row, slice) on each of this wave's slices.
    template <typename Visit>
    DEVICE void each_slice(Visit visit) const {
        i64 row = first_slice;
#pragma unroll
        for (int i = 0; i < HELD; ++i, row += ROUND_ROWS)
            if (row < at.end_row) visit(row, held[i]);
#pragma unroll 1
        for (; row < at.end_row; row += ROUND_ROWS)
            visit(row, load(row));
    }

    // This thread's part of the chunk's V^T C. Each slice's product starts from zero, so no long sum is the cores'.
    DEVICE Reals project() const {
        Reals sums[2][2] = {};
        each_slice([&](i64 first_row, const Slice& c) INLINED {
            Reals reflectors[2];
#pragma unroll
            for (int e = 0; e < 8; ++e)
                reflectors[e / 4][e % 4] = v(first_row + own_row(e % 4), r + e / 4 * 16);
#pragma unroll
            for (int tile = 0; tile < 4; ++tile)
                sums[tile / 2][tile % 2] += product(operand(reflectors[tile / 2]), operand(c.halves[tile % 2]));
        });
#pragma unroll
        for (int tile = 0; tile < 4; ++tile)
            shared.waves[wave_index()][tile * WAVE + lane] = sums[tile / 2][tile % 2];
        __syncthreads();
        Reals total = {};
        for (int wave = 0; wave < WAVES; ++wave)
            total += shared.waves[wave][threadIdx.x];
        return total;
    }

    // `projected` is this thread's part of the whole of V^T C.
    DEVICE void subtract(Reals projected) const {
        shared.total[wave_index() / 2][wave_index() % 2][lane] = projected;
        __syncthreads();
        Operand y[2][2];
#pragma unroll
        for (int tile = 0; tile < 4; ++tile) {
            const real* column = args.t.get() + (at.matrix * WIDTH + tile / 2 * 16 + r) * WIDTH;
            Reals t[2];
#pragma unroll
            for (int e = 0; e < 8; ++e)
                t[e / 4][e % 4] = column[e / 4 * 16 + own_row(e % 4)];
            y[tile / 2][tile % 2] = operand(
                mfma(t[1], shared.total[1][tile % 2][lane], mfma(t[0], shared.total[0][tile % 2][lane], Reals{})));
        }
        each_slice([&](i64 first_row, const Slice& c) INLINED {
            Reals reflectors[2];
#pragma unroll
            for (int e = 0; e < 8; ++e)
                reflectors[e / 4][e % 4] = v(first_row + r, e / 4 * 16 + own_row(e % 4));
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const Reals change =
                    product(operand(reflectors[0]), y[0][half]) + product(operand(reflectors[1]), y[1][half]);
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    if (in_c(first_row + own_row(i), own_column + 16 * half))
                        h(first_row + own_row(i), own_column + 16 * half) = c.halves[half][i] - change[i];
            }
        });
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_update_mfma(const Arguments args) {
    if (folded_block() >= args.grid.blocks) return;
    Update update{args};
    update.hold();
    real* shares = args.shares.get() + 4 * (folded_block() - update.at.chunk) * THREADS + threadIdx.x;
    Reals projected = {};
    if (args.stages == FINISH) {
        for (i64 at = 0; at < 4 * args.unsummed; at += 4)
            for (int i = 0; i < 4; ++i)
                projected[i] += shares[(at + i) * THREADS];
    } else {
        projected = update.project();
    }
    if (args.stages != PROJECT) return update.subtract(projected);
    for (int i = 0; i < 4; ++i)
        shares[(4 * update.at.chunk + i) * THREADS] = projected[i];
}
