// Opens the route, and finds the unit of each row of prepacked weights. A block takes a tile of 16 rows.

constexpr int WARPS = 8;

struct SurveyArguments {
    Region<const u16> scales;
    Region<Route> route;
    i64 blocks;
};

extern "C" __global__ void __launch_bounds__(32 * WARPS) mxfp4_survey(const SurveyArguments args) {
    grid_dependency_wait();
    launch_dependents();
    auto* shared = reinterpret_cast<Spread(*)[16]>(shared_memory());
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, steps = (args.blocks + 3) / 4;
    Spread rows[2];
#pragma unroll 8
    for (int step = warp; 4 * step + lane % 4 < args.blocks; step += WARPS) {
        const u32 pair = args.scales.get()[(i64(blockIdx.x / 4) * steps + step) * 128 + blockIdx.x % 4 * 32 + lane];
        rows[0].add({pair & 0xff, pair & 0xff});
        rows[1].add({pair >> 8, pair >> 8});
    }
#pragma unroll
    for (int row = 0; row < 2; ++row) {
        rows[row].gather(1, 4);
        if (lane % 4 == 0) shared[warp][lane / 2 + row] = rows[row];
    }
    __syncthreads();
    if (threadIdx.x >= 16) return;
    Spread all;
    for (int other = 0; other < WARPS; ++other)
        all.add(shared[other][lane]);
    args.route.get()->units()[16 * i64(blockIdx.x) + lane] = all.unit();
    if (blockIdx.x == 0 && lane == 0) args.route.get()->needs_bf16 = 0;
}
