// Gathers each group's rows into the image. Four lanes take two planes of a row, and each stores two pieces of both.

struct GatherArguments {
    Region<const uint4> a;
    Region<uint4> image;
    Region<const Group> groups;
    i64 blocks, group_count, sharing;
};

extern "C" __global__ void __launch_bounds__(256) experts_image(const GatherArguments args) {
    grid_dependency_wait();
    launch_dependents();
    const Group* groups = args.groups.get();
    // Neighbouring blocks take the same places of different groups. Those have nearby tokens, which L2 then still
    // holds.
    const u32 count = args.group_count;
    const Group group = groups[blockIdx.x % count];
    const u32 planes = planes_of(args.blocks), steps = (planes + 1) / 2,
              index = blockIdx.x / count * 64 + threadIdx.x / 4, place = index / steps, step = index % steps;
    if (place >= group.count) return;
    const u32 row = reinterpret_cast<const u32*>(groups + args.group_count)[group.first + place] / u32(args.sharing);
    const u32 h = threadIdx.x / 2 % 2, p = threadIdx.x % 2;
    const uint4* from = args.a.get() + 4 * (row * args.blocks + 4 * step) + h;
    uint4 x[2][4] = {};
#pragma unroll
    for (u32 at = 0; at < 8; ++at)
        if (4 * step + at / 2 < args.blocks) x[at / 4][at % 4] = from[2 * at];
#pragma unroll
    for (u32 half = 0; half < 2 && 2 * step + half < planes; ++half) {
        uint4* plane = args.image.get() + plane_start(group, 2 * step + half, planes);
        auto low = [&](int t) { return __byte_perm(x[half][t].x, x[half][t].z, p ? 0x7632 : 0x5410); };
        auto high = [&](int t) { return __byte_perm(x[half][t].y, x[half][t].w, p ? 0x7632 : 0x5410); };
        plane[piece_in_plane(place, 4 * h + p)] = make_uint4(low(0), low(1), low(2), low(3));
        plane[piece_in_plane(place, 4 * h + p + 2)] = make_uint4(high(0), high(1), high(2), high(3));
    }
}
