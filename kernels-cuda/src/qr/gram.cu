// Makes the T of finished reflectors, from V^T V and tau.

#include "arguments/gram.cuh"
#include "slices.cuh"
#include "t_factor.cuh"

struct GramShared {
    Column v[WIDTH];
    TFactor<WIDTH> t_factor;
};

static_assert(sizeof(GramShared) == SHARED_BYTES, "the planner's size is out of date");

extern "C" __global__ void __launch_bounds__(THREADS) qr_gram(const __grid_constant__ Arguments args) {
    if (folded_block() >= args.grid.blocks) return;
    Slices slices{args};
    const Place& at = slices.at;
    const bool live = 4 * slices.group < args.reflectors;
    Tile gram;
    if (args.stages & PROJECT) {
        slices.fetch_v(at.first_row);
        for (i64 start = at.first_row; start < at.end_row; start += SLICE) {
            slices.stage_v(start);
            __syncthreads();
            slices.fetch_v(start + SLICE);
            if (live) gram += slices.product<true>(slices.v);
            __syncthreads();  // the slice has been read
        }
    }
    if (args.stages == PROJECT && live) slices.leave(gram);
    if (args.stages == PROJECT || at.chunk > 0) return;
    if (args.stages == FINISH && live) gram = slices.gather();

    TFactor<WIDTH>& t_factor = reinterpret_cast<GramShared*>(shared_memory())->t_factor;
    const real* tau = args.tau.get() + at.matrix * args.tau_stride + args.grid.top;
#pragma unroll
    for (int entry = 0; entry < 16; ++entry) {
        const int i = slices.quad + QUADS * (entry % 4), j = 4 * slices.group + entry / 4;
        if (i <= j && j < args.reflectors)
            t_factor.entries[j][i] = i == j ? tau[j] : gram.columns[entry / 4][entry % 4];
    }
    t_factor.make(args.reflectors, args.t.get() + at.matrix * WIDTH * WIDTH);
}
