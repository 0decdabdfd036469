// C = A B^T on wgmma in one launch: TMA reads A as it lies, with zeros beyond K, and the weights are prepacked.
//
// Nothing has put A in the order in which a block of weights widens, so each lane picks its pairs out of every block
// instead. That makes widening dearer, which many rows of A hide.

#include "arguments/direct.cuh"
#include "persistent.cuh"

// Part p of a step is block p, in which lane t needs elements 8v + 2t and the next: byte t of each word v.
struct NaturalOrder {
    const OwnWeights own;

    DEVICE explicit NaturalOrder(const Pipeline& pipeline) : own(pipeline, pipeline.lane / 4 * 4) {}

    // Each part is loaded only when it is needed.
    DEVICE void load() {}

    // Those bytes as a word whose pair v is the two codes of word v's.
    DEVICE u32 own_word(uint4 block) const {
        const u32 own_bytes = 0x40 + 0x11 * (own.pipeline.lane % 4);
        return bytes_as_pairs(
            __byte_perm(__byte_perm(block.x, block.z, own_bytes), __byte_perm(block.y, block.w, own_bytes), 0x5410));
    }

    template <bool USUAL>
    DEVICE u32 operand(int i, int row, int v, int part) const {
        const u32 scales = reinterpret_cast<const BlockScales*>(own.scales(i) + part)[row];
        return widen<USUAL>(own_word(own.codes(i, row)[part]), v, scales, v);
    }
};

// TMA copies a *box* of up to MOST_BOX_ROWS, so a taller tile has two. It takes about three times as long over a row of
// zeros as over a row of A, so the last box has a map of just its rows. The rest of a stage keeps whatever it held,
// which reaches only sums that are never stored.
struct FeedOfA {
    static constexpr int MOST_BOX_ROWS = 256;
    static constexpr int BOXES = TILE_ROWS > MOST_BOX_ROWS ? 2 : 1, BOX_ROWS = TILE_ROWS / BOXES;
    const int first_row, rows;
    const TensorMap* maps[BOXES];
    int first_byte;

    DEVICE FeedOfA(const Pipeline& pipeline, const Arguments& args)
        : first_row(pipeline.first_m),
          rows(min(int(args.m) - first_row, TILE_ROWS)),
          first_byte(128 * STEP_SLICES * (pipeline.first_step + pipeline.ring)) {
#pragma unroll
        for (int box = 0; box < BOXES; ++box)
            maps[box] = rows >= (box + 1) * BOX_ROWS ? &args.a : &args.last_of_a;
    }

    DEVICE u32 slice_bytes() const { return 128 * rows; }

    DEVICE void fetch(char* to, u64* mbarrier) {
#pragma unroll
        for (int slice = 0; slice < FILL_SLICES; ++slice) {
#pragma unroll
            for (int row = 0; row < TILE_ROWS; row += BOX_ROWS)
                if (row == 0 || row < rows)
                    tma_copy_tile(to + slice * SLICE_BYTES + 128 * row, *maps[row / BOX_ROWS], first_byte + 128 * slice,
                                  first_row + row, 0, mbarrier);
        }
        first_byte += 128 * K_WARPS * FILL_SLICES;
    }
};

extern "C" __global__ void __launch_bounds__(32 * (WARPS + PRODUCER_WARPS), RESIDENT_BLOCKS)
    mxfp4_direct(const __grid_constant__ Arguments args) {
    if (threadIdx.x == 32 * WARPS) tma_prefetch_map(args.a), tma_prefetch_map(args.last_of_a);
    Pipeline pipeline(args.c.get(), extents_of(args));
    run_tiles<FeedOfA>(pipeline, args, [&](u32) {
        pipeline.load_columns(columns_of(args));
        pipeline.multiply<NaturalOrder>();
        if (PERSISTENT) pipeline.release();
    });
}
