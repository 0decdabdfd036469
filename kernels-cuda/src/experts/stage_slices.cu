// Gathers each group's rows into staged A. Four lanes take two slices of a row, and each stores two pieces of both.

#include "arguments/stage_slices.cuh"
#include "slices.cuh"

extern "C" __global__ void __launch_bounds__(256) experts_stage_slices(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    const Group* groups = args.groups.get();
    // Neighbouring blocks take the same places of different groups. Those have nearby tokens, which L2 then still
    // holds.
    const u32 count = args.group_count;
    const Group group = groups[blockIdx.x % count];
    const u32 slices = slices_of(args.k_blocks);
    const u32 steps = (slices + 1) / 2;
    const u32 index = blockIdx.x / count * 64 + threadIdx.x / 4;
    const u32 place = index / steps;
    const u32 step = index % steps;
    if (place >= group.count) return;
    const u32 row = rows_of(groups, args.group_count, group)[place] / u32(args.fan_out);
    const u32 h = threadIdx.x / 2 % 2, p = threadIdx.x % 2;
    const uint4* from = args.a.get() + 4 * (row * args.k_blocks + 4 * step) + h;
    uint4 x[2][4] = {};
#pragma unroll
    for (u32 at = 0; at < 8; ++at)
        if (4 * step + at / 2 < args.k_blocks) x[at / 4][at % 4] = from[2 * at];
#pragma unroll
    for (u32 half = 0; half < 2 && 2 * step + half < slices; ++half) {
        uint4* slice = args.staged.get() + slice_start(group, 2 * step + half, slices);
        auto low = [&](int t) { return __byte_perm(x[half][t].x, x[half][t].z, p ? 0x7632 : 0x5410); };
        auto high = [&](int t) { return __byte_perm(x[half][t].y, x[half][t].w, p ? 0x7632 : 0x5410); };
        slice[piece_in_slice(place, 4 * h + p)] = make_uint4(low(0), low(1), low(2), low(3));
        slice[piece_in_slice(place, 4 * h + p + 2)] = make_uint4(high(0), high(1), high(2), high(3));
    }
}
