// Sorts rows by their experts, and cuts each expert's into groups. Every block counts all the rows, and
// then places a stretch of them. The first also writes the groups.
//
// Within an expert the order may differ from run to run, which changes no result.

#include "arguments/route.cuh"

extern "C" __global__ void __launch_bounds__(1024, 1) experts_route(const Arguments args) {
    const u32 rows = args.rows, experts = args.experts, group_rows = args.group_rows;
    // For each expert, and then for their end.
    u32* const first_row = reinterpret_cast<u32*>(shared_memory());
    u32* const first_group = first_row + experts + 1;
    u32* const earlier = first_group + experts + 1;  // each one's rows before this block's
    u32* const counts = earlier + experts + 1;       // what is about to be summed
    const u32* routing = args.routing.get();
    Group* groups = args.groups.get();
    u32* order = reinterpret_cast<u32*>(groups + args.group_count);

    const u32 own_start = u64(rows) * blockIdx.x / gridDim.x;
    const u32 own_end = u64(rows) * (blockIdx.x + 1) / gridDim.x;

    // Calls visit(row, expert) on this thread's rows that name one. Their loads overlap.
    auto each_id = [&](u32 start, u32 end, auto visit) {
        for (u32 first = start + threadIdx.x; first < end; first += 8 * blockDim.x) {
            u32 ids[8];
#pragma unroll
            for (int i = 0; i < 8; ++i)
                ids[i] = expert_of(routing, min(first + i * blockDim.x, rows - 1), args.index_words);
#pragma unroll
            for (int i = 0; i < 8; ++i)
                if (first + i * blockDim.x < end && ids[i] < experts) visit(first + i * blockDim.x, ids[i]);
        }
    };

    grid_dependency_wait();
    launch_dependents();
    for (u32 e = threadIdx.x; e < experts; e += blockDim.x) {
        const bool is_negative = args.kind == COUNTS && routing[args.index_words * (e + 1) - 1] >> 31;
        first_row[e] = args.kind == SINGLE                   ? rows
                       : args.kind == COUNTS && !is_negative ? expert_of(routing, e, args.index_words)
                                                             : 0;
        earlier[e] = 0;
    }
    __syncthreads();
    if (args.kind == IDS)
        each_id(0, rows, [&](u32 row, u32 e) { atomicAdd(row < own_start ? &earlier[e] : &first_row[e], 1u); });
    __syncthreads();
    // Sets `sums` to the running total of each expert's count(e). Counts that run over are cut off at the rows.
    auto add_up = [&](u32* sums, auto count) {
        for (u32 e = threadIdx.x; e < experts; e += blockDim.x)
            counts[e] = count(e);
        __syncthreads();
        for (u32 e = threadIdx.x; e <= experts; e += blockDim.x) {
            u64 sum = 0;
#pragma unroll 8
            for (u32 other = 0; other < e; ++other)
                sum += counts[other];
            sums[e] = min(sum, u64(rows));
        }
        __syncthreads();
    };
    add_up(first_row, [&](u32 e) { return earlier[e] + first_row[e]; });
    add_up(first_group, [&](u32 e) { return (first_row[e + 1] - first_row[e] + group_rows - 1) / group_rows; });
    for (u32 e = threadIdx.x; blockIdx.x == 0 && e < experts; e += blockDim.x) {
        // An expert's groups are about equal, in whole tiles of 16.
        for (u32 row = first_row[e], left = first_group[e + 1] - first_group[e]; left > 0; --left) {
            const u32 rest = first_row[e + 1] - row;
            const u32 count = min(min((rest + 16 * left - 1) / (16 * left) * 16, group_rows), rest);
            groups[first_group[e + 1] - left] = {e, row, count, 0};
            row += count;
        }
    }
    for (u32 group = first_group[experts] + threadIdx.x; blockIdx.x == 0 && group < args.group_count;
         group += blockDim.x)
        groups[group] = {~0u, 0, 0, 0};
    for (i64 at = first_row[experts] * args.c_halves + blockIdx.x * blockDim.x + threadIdx.x; at < rows * args.c_halves;
         at += gridDim.x * blockDim.x)
        args.c.get()[at] = 0;
    if (args.kind == IDS)
        each_id(own_start, own_end, [&](u32 row, u32 e) { order[first_row[e] + atomicAdd(&earlier[e], 1u)] = row; });
    for (u32 row = own_start + threadIdx.x; args.kind != IDS && row < own_end; row += blockDim.x)
        order[row] = row;
}
