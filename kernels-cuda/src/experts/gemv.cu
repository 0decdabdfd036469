// A layer's two products for so few tokens that rows seldom share an expert. Nothing is sorted: each row goes by
// itself, on mma.sync and prepacked weights.
//
// A block has some tiles of 16 rows of the weights. If GATED, this is the first product, and it takes them for one
// row. Otherwise it takes them for each choice of one token, and adds those up. `k_warps` warps split K for one tile
// and one row.
//
// Each warp streams its weights through a cp.async pipeline of its own. Those of the second product fill while the
// first is ending, so that memory never rests between the two.

#include "arguments/gemv.cuh"

constexpr int N_TILES = 1;

#include "epilogue.cuh"
#include "groups.cuh"
#include "../mxfp4/weights.cuh"

constexpr int MOST_WARPS = 24;
// The next launch may start with so many rounds left. On an H100 its copies then follow this one's last.
constexpr int OVERLAPPED_ROUNDS = STAGES + 3;

// Shared memory holds these, then each warp's stages, and then the block's rows.
struct PartialSums {
    float2 sums[MOST_WARPS][8];  // a pair of columns each
    float gates[MOST_WARPS];
};

struct Stage {
    uint4 codes[2][32];
    LaneScales scales[32];
};

constexpr int SCALE_VECTORS = sizeof(Stage::scales) / sizeof(uint4);

// A step of a row: vector v of block t, in pairs, is [v][t].
struct RowStep {
    uint4 vectors[4][4];
};

// Copies a block's rows of `a`, with zeros to the end of their last step. Half a warp takes a step.
struct LoaderOfA {
    static constexpr u32 AT_ONCE = GATED ? 1 : 3;
    const uint4* a;
    const u32 count, blocks, steps;
    // Shared memory keeps `count` small enough for this reciprocal.
    const u32 over_steps = ((1 << 20) + steps - 1) / steps;
    u32 first = threadIdx.x / 16;
    uint4 x[AT_ONCE];

    DEVICE void load() {
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) {
            const u32 index = first + i * (blockDim.x / 16);
            const u32 row = GATED ? 0 : index * over_steps >> 20;
            const u32 block = (index - row * steps) * STEP_BLOCKS + threadIdx.x % 4;
            x[i] = index < count && block < blocks ? a[4 * (row * blocks + block) + threadIdx.x / 4 % 4] : uint4{};
        }
    }

    // Stores what has been loaded, and then does the rest.
    DEVICE void finish(RowStep* to) {
#pragma unroll 1
        for (;; load()) {
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; ++i, first += blockDim.x / 16)
                if (first < count) to[first].vectors[threadIdx.x / 4 % 4][threadIdx.x % 4] = in_pairs(x[i]);
            if (first >= count) return;
        }
    }
};

// Every column of B is the row.
template <bool USUAL>
DEVICE void add_products(float (&sums)[2][4], const Weights& w, const RowStep& row) {
// Unrolled, the two parts of f16 would not fit the registers.
#pragma unroll(IS_F16 && !USUAL ? 1 : 4)
    for (int v = 0; v < 4; ++v) {
        const uint4 b = row.vectors[v][threadIdx.x % 4];
#pragma unroll
        for (int p = 0; p < 4; p += 2) {
            auto pair = [&](int own_row, int at) { return widen<USUAL>(w, 0, own_row, v, at); };
            const u32 operand[4] = {pair(0, p), pair(1, p), pair(0, p + 1), pair(1, p + 1)};
            mma_widened<USUAL>(sums[p / 2], operand, p ? b.z : b.x, p ? b.w : b.y);
        }
    }
}

// Where launches can overlap, a multiprocessor must have room for 40 warps: a token's block of each product.
// At that, tensor scales would spill, and so would Blackwell's second product in f16. There the two overlap less.
#define NEEDS_MORE (Encoding::HAS_TENSOR_SCALES || (__CUDA_ARCH__ >= 1000 && IS_F16 && !GATED))
#define REGISTERS (__CUDA_ARCH__ < 900 ? 64 : NEEDS_MORE ? 56 : 48)

extern "C" __global__ void __maxnreg__(REGISTERS) experts_gemv(const __grid_constant__ Arguments args) {
    const u32 lane = threadIdx.x % 32;
    const u32 warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    const u32 warps = blockDim.x / 32;
    const u32 k_warps = args.k_warps;
    const u32 choices = GATED ? 1 : args.top_k;
    const u32 tile_warps = choices * k_warps;
    const u32 tile = blockIdx.x * u32(args.tiles) + warp / tile_warps;
    const u32 choice = warp % tile_warps / k_warps;
    const u32 k_warp = warp % k_warps;
    const u32 row = blockIdx.y * choices + choice;
    const u32 blocks = args.k_blocks;
    const u32 steps = steps_of(blocks);
    const u32 first_step = k_warp * steps / k_warps;
    const u32 end_step = (k_warp + 1) * steps / k_warps;
    PartialSums& partial = *reinterpret_cast<PartialSums*>(shared_memory());
    Stage* const all_stages = reinterpret_cast<Stage*>(&partial + 1);
    RowStep* const rows = reinterpret_cast<RowStep*>(all_stages + warps * STAGES);
    // Where the warp's first step is among the first expert's blocks, and how many blocks an expert has.
    const u64 first = (u64(tile / 4) * steps + first_step) * 256 + tile % 4 * 64;
    const u64 expert_blocks = u64(args.n + 63) / 64 * steps * 256;
    const uint4* codes = args.codes.get() + first + lane;
    const uint4* scales = args.scales.get() + first * BLOCK_SPANS / 16 + lane % SCALE_VECTORS;
    const u32* ids = args.ids.get();
    LoaderOfA loader{args.a.get() + 4 * u64(GATED ? row / u32(args.top_k) : blockIdx.y * choices) * blocks,
                     choices * steps, blocks, steps};
    if (GATED || args.waits_for_routing) grid_dependency_wait();

    if (GATED) loader.load();
    const u32 expert = __shfl_sync(ALL_LANES, expert_of(ids, row, args.index_words), 0);
    const bool is_live = expert < args.experts && 16ll * tile < args.n;
    const int rounds = is_live ? end_step - first_step : 0;
    codes += expert * expert_blocks;
    scales += expert * expert_blocks * BLOCK_SPANS / 16;
    const Epilogue epilogue{args, expert};
    // A sum here would spill in f16.
    const i64 column = 16ll * tile | lane / 4 * 2;
    const uint2 bias_bits = is_live && k_warp == 0 ? epilogue.bias_bits(column) : uint2{};
    // There are no registers to hold these meanwhile.
    if (Encoding::HAS_TENSOR_SCALES && is_live) prefetch_l2(args.tensor_scales.get() + expert * args.n + 16ll * tile);
    const u32 gate = GATED ? 0 : load_bits(args.gates.get(), args.gates_type, row);
    // Where the rows are already there, they go first, or they would queue behind the weights.
    if (GATED) {
        loader.finish(rows);
        __syncthreads();
    }
    auto fetch_next = [&](Stage& to, bool is_wanted) {
        cp_async_if(is_wanted, &to.codes[0][lane], codes);
        cp_async_if(is_wanted, &to.codes[1][lane], codes + 32);
        cp_async_if(is_wanted && lane < SCALE_VECTORS, reinterpret_cast<uint4*>(to.scales) + lane, scales);
        cp_async_commit();
        codes += 256;
        scales += 4 * SCALE_VECTORS;
    };
    Stage* const stages = all_stages + warp * STAGES;
#pragma unroll 1
    for (int round = 0; round < STAGES; ++round)
        fetch_next(stages[round], round < rounds);
    if (!GATED) {
        grid_dependency_wait();
        loader.load();
        loader.finish(rows);
        __syncthreads();
    }
    if (rounds == 0) launch_dependents();  // every warp must

    float sums[2][4] = {};
    const RowStep* own_row = rows + choice * steps + first_step;
    Stage* stage = stages;
#pragma unroll 1
    for (int left = rounds; left > 0; --left, ++own_row) {
        if (left <= OVERLAPPED_ROUNDS) launch_dependents();
        cp_async_wait<STAGES - 1>();
        __syncwarp();  // other lanes copied the scales
        const Weights w = {{{stage->codes[0][lane], stage->codes[1][lane]}}, {stage->scales[lane]}};
        const bool has_unusual = w.has_unusual();
        __syncwarp();  // all have read them
        fetch_next(*stage, left > STAGES);
        if (__builtin_expect(has_unusual, 0))
            add_products<false>(sums, w, *own_row);
        else
            add_products<true>(sums, w, *own_row);
        stage = stage + 1 == stages + STAGES ? stages : stage + 1;
    }

    const Affine affine = epilogue.affine_of(bias_bits, is_live ? epilogue.tensor_scales(column) : float2{});
    if (lane % 4 == 0)
        partial.sums[warp][lane / 4] =
            make_float2(affine.first(sums[0][0] + sums[1][0]), affine.second(sums[0][2] + sums[1][2]));
    // A warp that is not live has sums of zero, which even a gate that is not finite must leave so.
    if (lane == 0) partial.gates[warp] = GATED ? 1 : is_live ? value_of(gate, args.gates_type) : 0;
    __syncthreads();
    if (warp % tile_warps > 0) return;
    // Lane 4g + t takes every fourth choice from t.
    float2 total = {};
#pragma unroll 1
    for (u32 first_warp = warp + lane % 4 * k_warps; first_warp < warp + tile_warps; first_warp += 4 * k_warps) {
        float2 sum = partial.sums[first_warp][lane / 4];
#pragma unroll 1
        for (u32 other = first_warp + 1; other < first_warp + k_warps; ++other) {
            sum.x += partial.sums[other][lane / 4].x;
            sum.y += partial.sums[other][lane / 4].y;
        }
        total = make_float2(fmaf(partial.gates[first_warp], sum.x, total.x),
                            fmaf(partial.gates[first_warp], sum.y, total.y));
    }
#pragma unroll
    for (int gap = 1; !GATED && gap < 4; gap *= 2) {
        total.x += __shfl_xor_sync(ALL_LANES, total.x, gap);
        total.y += __shfl_xor_sync(ALL_LANES, total.y, gap);
    }
    epilogue.store(lane % 4 == 0 && column < args.n, blockIdx.y, column, total.x, total.y);
}
