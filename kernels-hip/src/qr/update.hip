// C -= V (T^T (V^T C)) on the matrix cores, with the stages of the portable qr_update.
//
// The two large products are in f32, or if SPLIT in three bf16 products of high and low parts, which keep 16 bits.
// The four waves take slices of 16 rows in turn, straight from memory, and each holds all four tiles of a 32 x 32 sum.

#include "arguments/update.cuh"
#include "../../../kernels-cuda/src/qr/portable.cuh"

constexpr int WAVES = THREADS / WAVE;

// A 32 x 32 matrix is [tile of reflectors][tile of columns], each as the matrix cores leave it.
struct UpdateShared {
    Floats waves[WAVES][THREADS], total[2][2][WAVE];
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
using Operand = Floats;

DEVICE Operand operand(Floats x) { return x; }
DEVICE Floats product(Operand a, Operand b) { return mfma_f32(a, b, Floats{}); }
#endif

struct Update {
    const Arguments& args;
    UpdateShared& shared = *reinterpret_cast<UpdateShared*>(shared_memory());
    const Place at{args.grid, folded_block()};
    const Matrix h{args.h.get(), args.grid, at.matrix};
    const int lane = threadIdx.x % WAVE, r = lane % 16, g = lane / 16;
    const i64 first_slice = at.first_row + 16 * wave_index();
    const i64 own_column = args.grid.top + (at.strip + 1) * WIDTH + r;

    DEVICE float v(i64 row, int reflector) const {
        const i64 diagonal = args.grid.top + reflector;
        return reflector < args.reflectors && row > diagonal && row < at.end_row ? h(row, diagonal)
                                                                                 : float(row == diagonal);
    }

    DEVICE bool in_c(i64 row, i64 column) const { return row < at.end_row && column < args.grid.n; }

    // This thread's part of the chunk's V^T C. Each slice's product starts from zero, so no long sum is the cores'.
    DEVICE Floats project() const {
        Floats sums[2][2] = {};
        for (i64 slice = first_slice; slice < at.end_row; slice += 16 * WAVES) {
            Floats reflectors[2], columns[2];
#pragma unroll
            for (int e = 0; e < 8; ++e) {
                const i64 row = slice + 4 * g + e % 4, column = own_column + e / 4 * 16;
                reflectors[e / 4][e % 4] = v(row, r + e / 4 * 16);
                columns[e / 4][e % 4] = in_c(row, column) ? h(row, column) : 0;
            }
#pragma unroll
            for (int tile = 0; tile < 4; ++tile)
                sums[tile / 2][tile % 2] += product(operand(reflectors[tile / 2]), operand(columns[tile % 2]));
        }
#pragma unroll
        for (int tile = 0; tile < 4; ++tile)
            shared.waves[wave_index()][tile * WAVE + lane] = sums[tile / 2][tile % 2];
        __syncthreads();
        Floats total = {};
        for (int wave = 0; wave < WAVES; ++wave)
            total += shared.waves[wave][threadIdx.x];
        return total;
    }

    // `projected` is this thread's part of the whole of V^T C.
    DEVICE void subtract(Floats projected) const {
        shared.total[wave_index() / 2][wave_index() % 2][lane] = projected;
        __syncthreads();
        // A product leaves its rows where the next needs its K.
        Operand y[2][2];
#pragma unroll
        for (int tile = 0; tile < 4; ++tile) {
            const Floats* t = args.t.get() + (at.matrix * WIDTH + tile / 2 * 16 + r) * (WIDTH / 4) + g;
            y[tile / 2][tile % 2] = operand(mfma_f32(t[4], shared.total[1][tile % 2][lane],
                                                     mfma_f32(t[0], shared.total[0][tile % 2][lane], Floats{})));
        }
        for (i64 slice = first_slice; slice < at.end_row; slice += 16 * WAVES) {
            Floats reflectors[2];
#pragma unroll
            for (int e = 0; e < 8; ++e)
                reflectors[e / 4][e % 4] = v(slice + r, e / 4 * 16 + 4 * g + e % 4);
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                const Floats change =
                    product(operand(reflectors[0]), y[0][half]) + product(operand(reflectors[1]), y[1][half]);
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    if (in_c(slice + 4 * g + i, own_column + 16 * half))
                        h(slice + 4 * g + i, own_column + 16 * half) -= change[i];
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) qr_update_mfma(const Arguments args) {
    if (folded_block() >= args.grid.blocks) return;
    const Update update{args};
    Floats* shares = args.shares.get() + (folded_block() - update.at.chunk) * THREADS + threadIdx.x;
    Floats projected = {};
    if (args.stages == FINISH) {
        for (i64 chunk = 0; chunk < args.unsummed; ++chunk)
            projected += shares[chunk * THREADS];
    } else {
        projected = update.project();
    }
    if (args.stages == PROJECT)
        shares[update.at.chunk * THREADS] = projected;
    else
        update.subtract(projected);
}
