// C = A B^T on the matrix cores, with B read in layout LAYOUT as it is. A is plain MXFP4 if STAGED, and else of
// type A_TYPE, as C always is.
//
// A wave makes N_TILES x M_TILES tiles of 16 x 16, with the weights on the cores' row side. A step of K is four
// blocks, of which a lane holds one of one row; in aiter's layout a wave's step is then 1,024 consecutive bytes.
// Nothing passes through shared memory on the way in: a step's loads are in flight during the step before.
//
// A block has N_WAVES x K_WAVES waves. Steps go in turn to the waves along K of all of a tile's `splits` blocks.
// Those of a block are added through shared memory, and those of several by mxfp4_reduce, each in a fixed order.
//
// The file that includes this names the kernel in MULTIPLY, and defines its operands and their `product`.
#pragma once

#include "operands.cuh"
#include "../../../kernels-cuda/src/mxfp4/layouts.cuh"

constexpr int TILES = N_TILES * M_TILES;

// A step's operands as they lie in memory.
struct Step {
    Codes weights[N_TILES];
#if STAGED
    Codes a[M_TILES];
#else
    Values a[M_TILES];
#endif
};

// A block beyond the end of K adds nothing. Zeros would not cancel a NaN scale, so both must be replaced.
DEVICE Codes masked(Codes x, bool live) { return {live ? x.words : Words{}, live ? x.scale : UNIT_SCALE}; }

DEVICE Values masked(Values x, bool live) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        x.eights[i] = live ? x.eights[i] : Words{};
    return x;
}

// Where a lane's operands lie. In every layout a block's place is its place in the first step plus its step's.
struct Reader {
    const Arguments& args;
    const int quarter = threadIdx.x % WAVE / 16;
    const Words* const a = args.a.get();
    const u8* const a_scales = args.a_scales.get();
    const Words* codes[N_TILES];
    const BlockScales* scales[N_TILES];
    i64 a_block[M_TILES];

    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    DEVICE Reader(const Arguments& args, i64 first_m, i64 first_n) : args(args) {
        const i64 g = min(i64(quarter), args.k_blocks - 1), r = threadIdx.x % 16;
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            const i64 n = min(first_n + 16 * i + r, args.n - 1);
            codes[i] = args.codes.get() + codes_index(LAYOUT, n, g, args.k_blocks);
            scales[i] =
                reinterpret_cast<const BlockScales*>(args.scales.get()) + scale_index(LAYOUT, n, g, args.k_blocks);
        }
#pragma unroll
        for (int j = 0; j < M_TILES; ++j)
            a_block[j] = min(first_m + 16 * j + r, args.m - 1) * args.k_blocks + g;
    }

    DEVICE bool is_live(i64 step) const { return 4 * step + quarter < args.k_blocks; }

    DEVICE Step read(i64 step) const {
        const i64 g = is_live(step) ? 4 * step : 0;
        Step found;
#pragma unroll
        for (int i = 0; i < N_TILES; ++i)
            found.weights[i] = {codes[i][codes_index(LAYOUT, 0, g, args.k_blocks)],
                                scales[i][scale_index(LAYOUT, 0, g, args.k_blocks)]};
#pragma unroll
        for (int j = 0; j < M_TILES; ++j) {
#if STAGED
            found.a[j] = {a[a_block[j] + g], a_scales[a_block[j] + g]};
#else
            const Words* from = a + 4 * (a_block[j] + g);
            found.a[j] = {{from[0], from[1], from[2], from[3]}};
#endif
        }
        return found;
    }
};

DEVICE void add_step(Floats (&sums)[TILES], const Step& step, bool live, u32 scale_carry) {
    Activations a[M_TILES];
#pragma unroll
    for (int j = 0; j < M_TILES; ++j)
        a[j] = activations_of(masked(step.a[j], live), scale_carry);
#pragma unroll
    for (int i = 0; i < N_TILES; ++i) {
        const Weights w =
            weights_of({step.weights[i].words, live ? step.weights[i].scale : BlockScales(Encoding::UNIT * 0x101)});
#pragma unroll
        for (int j = 0; j < M_TILES; ++j)
            sums[i * M_TILES + j] = product(w, a[j], sums[i * M_TILES + j]);
    }
}

// Stores four outputs of row m, from column n on. The first split of K adds the bias.
DEVICE void store(const Arguments& args, u16* c, float* split_sums, i64 m, i64 n, Floats sums) {
    if (m >= args.m) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const i64 column = min(n + i, args.n - 1);
        if (Encoding::HAS_TENSOR_SCALES)
            sums[i] *= sum_factor(args.tensor_scales.get()[column], __uint_as_float(args.input_scale));
        if (BIASED && blockIdx.z == 0) sums[i] += widen_16<A_TYPE>(args.bias.get()[column]);
    }

    c += m * args.n + n;
    if (args.splits == 1 && n + 4 <= args.n && u64(c) % 8 == 0) {
        auto pair = [](float first, float second) {
            return narrow_16<A_TYPE>(first) | narrow_16<A_TYPE>(second) << 16;
        };
        *reinterpret_cast<uint2*>(c) = {pair(sums.x, sums.y), pair(sums.z, sums.w)};
        return;
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        if (n + i >= args.n) break;
        if (args.splits == 1)
            c[i] = narrow_16<A_TYPE>(sums[i]);
        else
            split_sums[m * args.n + n + i] = sums[i];
    }
}

extern "C" __global__ void __launch_bounds__(WAVE * N_WAVES * K_WAVES) MULTIPLY(const Arguments args) {
    const int lane = threadIdx.x % WAVE;
    const int n_wave = wave_index() / K_WAVES;
    const int k_wave = wave_index() % K_WAVES;
    const i64 first_n = (i64(blockIdx.x) * N_WAVES + n_wave) * 16 * N_TILES;
    const i64 first_m = i64(blockIdx.y) * 16 * M_TILES;
    const i64 split = blockIdx.z;
    const i64 steps = (args.k_blocks + 3) / 4;
    const i64 stride = args.splits * K_WAVES;
    const Reader reader(args, first_m, first_n);

    Floats sums[TILES] = {};
    if (i64 step = split * K_WAVES + k_wave; step < steps) {
        Step next = reader.read(step);
        for (; step + stride < steps; step += stride) {
            const Step current = next;
            next = reader.read(step + stride);
            add_step(sums, current, true, args.scale_carry);
        }
        add_step(sums, next, reader.is_live(step), args.scale_carry);
    }

    u16* const c = args.c.get();
    float* const split_sums = args.partial_sums.get() + split * args.m * args.n;
    auto finish = [&](int tile, Floats total) {
        store(args, c, split_sums, first_m + tile % M_TILES * 16 + lane % 16,
              first_n + tile / M_TILES * 16 + lane / 16 * 4, total);
    };
    if constexpr (K_WAVES == 1) {
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            finish(tile, sums[tile]);
    } else {
        auto& shared = reinterpret_cast<Floats(*)[K_WAVES][TILES][WAVE]>(shared_memory())[n_wave];
#pragma unroll
        for (int tile = 0; tile < TILES; ++tile)
            shared[k_wave][tile][lane] = sums[tile];
        __syncthreads();
        for (int tile = k_wave; tile < TILES; tile += K_WAVES) {
            Floats total = {};
#pragma unroll
            for (int wave = 0; wave < K_WAVES; ++wave)
                total += shared[wave][tile][lane];
            finish(tile, total);
        }
    }
}
