// Makes the T of finished reflectors, from V^T V and tau.

struct GramArguments {
    SlabArguments slabs;
    i64 tau_stride;
};

struct GramShared {
    Column v[WIDTH];
    Weights<WIDTH> weights;
};

static_assert(sizeof(GramShared) == SHARED_BYTES, "the planner's size is out of date");

extern "C" __global__ void __launch_bounds__(THREADS) qr_gram(const __grid_constant__ GramArguments own) {
    const SlabArguments& args = own.slabs;
    if (folded_block() >= args.grid.blocks) return;
    Slabs slabs{args};
    const Place& at = slabs.at;
    const bool live = 4 * slabs.group < args.reflectors;
    Tile gram;
    if (args.stages & PROJECT) {
        slabs.fetch_v(at.first_row);
        for (i64 start = at.first_row; start < at.end_row; start += SLAB) {
            slabs.stage_v(start);
            __syncthreads();
            slabs.fetch_v(start + SLAB);
            if (live) gram += slabs.product<true>(slabs.v);
            __syncthreads();  // the slab has been read
        }
    }
    if (args.stages == PROJECT && live) slabs.leave(gram);
    if (args.stages == PROJECT || at.chunk > 0) return;
    if (args.stages == FINISH && live) gram = slabs.gather();

    Weights<WIDTH>& weights = reinterpret_cast<GramShared*>(shared_memory())->weights;
    const real* tau = args.other.get() + at.matrix * own.tau_stride + args.grid.top;
#pragma unroll
    for (int entry = 0; entry < 16; ++entry) {
        const int i = slabs.quad + QUADS * (entry % 4), j = 4 * slabs.group + entry / 4;
        if (i <= j && j < args.reflectors) weights.entries[j][i] = i == j ? tau[j] : gram.columns[entry / 4][entry % 4];
    }
    weights.make(args.reflectors, args.t.get() + at.matrix * WIDTH * WIDTH);
}
