// Gathers each group's rows into an image for pipelined.cu. It is laid out as mxfp4/image.cuh says, but a group's
// planes have just its own rows. Four lanes take one step of a row.

struct GatherArguments {
    Region<const uint4> a;
    Region<uint4> image;
    Region<const Group> groups;
    i64 blocks, group_count, sharing;
};

extern "C" __global__ void __launch_bounds__(256) experts_image(const GatherArguments args) {
    await_earlier_launches();
    admit_next_launch();
    const Group* groups = args.groups.get();
    const Group group = groups[blockIdx.y + gridDim.y * blockIdx.z];
    const u32 steps = (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS, index = blockIdx.x * 64 + threadIdx.x / 4, place = index / steps, step = index % steps;
    if (place >= group.count) return;
    const u32 row = reinterpret_cast<const u32*>(groups + args.group_count)[group.first + place] / u32(args.sharing);
    const uint4* from = args.a.get() + 4 * (row * args.blocks + step * STEP_BLOCKS) + threadIdx.x % 4;
    uint4 x[STEP_BLOCKS] = {};
#pragma unroll
    for (int t = 0; t < STEP_BLOCKS; ++t)
        if (step * STEP_BLOCKS + t < args.blocks) x[t] = from[4 * t];
    uint4* planes = args.image.get() + 16 * (u64(group.first) * steps + u64(step) * group.count);
    lay_out_bf16(x, [&](int piece) { return planes + (piece / 8 * group.count + place) * 8 + (piece ^ place) % 8; });
}
