// C = A B^T on wgmma in one launch: TMA reads A as it lies, with zeros beyond its edges, and the weights are prepacked.
//
// Nothing has put A in the order in which a block of weights widens, so each lane picks its pairs out of every block
// instead. That makes widening dearer, which many rows of A hide.
//
// Unless K is split, the blocks are persistent: each takes every gridDim.x-th tile of C, and the pipeline fills for the
// next while one is being stored.

#include "arguments/direct.cuh"
#include "pipeline.cuh"

constexpr bool PERSISTENT = K_WARPS * CLUSTER == 1;
constexpr int TILE_ROWS = 8 * M_TILES, TILE_COLUMNS = 16 * N_TILES * N_WARPS;
// Tiles are numbered down bands of so many along M, so that those that run together share both operands in L2.
constexpr u32 BAND_TILES = 4;
// The steps of its first weights that a block asks L2 for while the last launch is ending.
constexpr int PREFETCHED_STEPS = 16;

// Part p of a step is block p, in which lane t needs elements 8v + 2t and the next: byte t of each word v.
struct NaturalOrder {
    const Pipeline& pipeline;

    DEVICE explicit NaturalOrder(const Pipeline& pipeline) : pipeline(pipeline) {}

    // Those bytes as a word whose pair v is the two codes of word v's.
    DEVICE u32 own_word(uint4 block) const {
        const u32 own_bytes = 0x40 + 0x11 * (pipeline.lane % 4);
        const u32 bytes =
            __byte_perm(__byte_perm(block.x, block.z, own_bytes), __byte_perm(block.y, block.w, own_bytes), 0x5410);
        // The second codes of the low half change places with the first codes of the high half.
        const u32 moved = (bytes << 12 & 0xffff0000u) | (bytes >> 12 & 0x0000ffffu);
        return (bytes & 0xf0f00f0fu) | (moved & ~0xf0f00f0fu);
    }

    template <bool USUAL>
    DEVICE u32 operand(int i, int row, int v, int part) const {
        const int place = pipeline.lane / 4 * 4 + part;
        const u32 scale = reinterpret_cast<const u8*>(pipeline.own_scales(i) + place)[row];
        return widen<USUAL>(own_word(pipeline.own_codes(i)[32 * row + place]), v, scale);
    }
};

DEVICE void move_to(Pipeline& pipeline, const Arguments& args, u32 tile) {
    const u32 band_size = BAND_TILES * u32(args.tiles_across);
    const u32 first_down = tile / band_size * BAND_TILES;
    const u32 height = min(BAND_TILES, u32(args.tiles_down) - first_down);
    pipeline.first_m = i64(first_down + tile % band_size % height) * TILE_ROWS;
    pipeline.first_n = i64(tile % band_size / height) * TILE_COLUMNS;
}

// Calls work() at each of this block's tiles.
template <typename Work>
DEVICE void each_own_tile(Pipeline& pipeline, const Arguments& args, Work work) {
    const u32 first = blockIdx.x / CLUSTER;
    const u32 end = PERSISTENT ? u32(args.tiles_down) * u32(args.tiles_across) : first + 1;
#pragma unroll 1
    for (u32 tile = first; tile < end; tile += PERSISTENT ? gridDim.x : 1) {
        move_to(pipeline, args, tile);
        work();
    }
}

// The launch before may be writing the weights, so until it has ended they are only asked of L2.
DEVICE void prefetch(Pipeline& pipeline, const Arguments& args) {
    tma_prefetch_map(args.a);
    move_to(pipeline, args, blockIdx.x / CLUSTER);
    const int steps = min(pipeline.steps, PREFETCHED_STEPS);
#pragma unroll 1
    for (int tile = 0; tile < WARPGROUP_TILES; ++tile) {
        const i64 from = pipeline.first_step_of(pipeline.first_n, tile);
        tma_prefetch(args.codes.get() + from * sizeof(WarpgroupCodes), steps * sizeof(WarpgroupCodes));
        tma_prefetch(args.scales.get() + from * sizeof(WarpgroupScales), steps * sizeof(WarpgroupScales));
    }
}

// The producer's work, which one thread does.
DEVICE void produce(Pipeline& pipeline, const Arguments& args) {
    Stages& stages = pipeline.stages;
    prefetch(pipeline, args);
    grid_dependency_wait();
    each_own_tile(pipeline, args, [&] {
#pragma unroll 1
        for (int step = 0; step < pipeline.steps; step += K_WARPS, pipeline.advance()) {
            const int stage = pipeline.stage;
            const int slices = STEP_SLICES * min(K_WARPS, pipeline.steps - step);
            mbarrier_wait(&stages.empty[stage], pipeline.phase ^ 1);  // the first time round, that does not wait
            pipeline.fetch_weights(args.codes.get(), args.scales.get(), pipeline.first_n, step, stage);
            mbarrier_expect_bytes(&stages.full[stage], slices * SLICE_BYTES);
#pragma unroll 1
            for (int slice = 0; slice < slices; ++slice) {
                const int first_byte = 128 * (STEP_SLICES * (pipeline.first_step + step) + slice);
                tma_copy_tile(stages.a[stage] + slice * SLICE_BYTES, args.a, first_byte, int(pipeline.first_m), 0,
                              &stages.full[stage]);
            }
        }
    });
}

DEVICE void consume(Pipeline& pipeline, const Arguments& args) {
    grid_dependency_wait();
    launch_dependents();
    each_own_tile(pipeline, args, [&] {
        pipeline.start_from(pipeline.load_bias(args.bias.get()));
        pipeline.multiply<NaturalOrder>();
        if (PERSISTENT) pipeline.release();
        pipeline.finish();
    });
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_direct(const __grid_constant__ Arguments args) {
    Pipeline pipeline(args.c.get(), extents_of(args));
    if (pipeline.warp >= WARPS) {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_decrease<PRODUCER_REGISTERS>();
        if (pipeline.warp == WARPS && pipeline.lane == 0) produce(pipeline, args);
        __syncwarp();
        pipeline.stand_by();
    } else {
        if constexpr (CONSUMER_REGISTERS > 0) setmaxnreg_increase<CONSUMER_REGISTERS>();
        consume(pipeline, args);
    }
}
