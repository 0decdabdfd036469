// Quantises A into fragments for the streamed kernel, a fragment to a warp.

struct StageArguments {
    Region<const uint4> a;
    Region<Fragment> fragments;  // [group of rows][step][fragment of the group]
    i64 m, blocks, group, count, bias;
};

extern "C" __global__ void mxfp4_stage(const StageArguments args) {
    await_earlier_launches();
    admit_next_launch();
    const u32 index = (blockIdx.x * u64(blockDim.x) + threadIdx.x) / 32, lane = threadIdx.x % 32;
    if (index >= args.count) return;
    const u32 group = args.group, steps = (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
    const i64 row = (i64(index / group / steps) * group + index % group) * 8 + lane / 4;
    const i64 g = index / group % steps * STEP_BLOCKS + lane % 4;
    const uint4* from = row < args.m && g < args.blocks ? args.a.get() + 4 * (row * args.blocks + g) : nullptr;
    fill_fragment(args.fragments.get()[index], lane, from, args.bias);
}
