// Quantises A into fragments for the streamed kernel. Half a warp takes one step of four rows.

constexpr int ROWS = 4;

struct StageArguments {
    Region<const uint4> a;
    Region<Fragment> fragments;  // [group of rows][step][fragment of the group]
    i64 m, blocks, group, bias;
};

extern "C" __global__ void mxfp4_stage(const StageArguments args) {
    grid_dependency_wait();
    launch_dependents();
    const u32 group = args.group, steps = (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
    const u32 index = (blockIdx.x * u64(blockDim.x) + threadIdx.x) / 16, first = index / steps * ROWS,
              step = index % steps;
    uint4 x[ROWS] = {};
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
        if (first + i < args.m && step * STEP_BLOCKS + own_block() < args.blocks)
            x[i] = part_for(
                i, args.a.get()[4 * ((first + i >> F16_ROWS) * args.blocks + i64(step) * STEP_BLOCKS) + own_vector()]);
    }
    prepare(x, args.bias);
    if (first >= args.m) return;
    Fragment& to = args.fragments.get()[(i64(first / 8 / group) * steps + step) * group + first / 8 % group];
#pragma unroll
    for (int i = 0; i < ROWS; ++i)
        put(&to, own_place(first + i), x[i]);
}
