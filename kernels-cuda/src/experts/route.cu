// Sorts rows by their experts, and cuts each expert's into groups. It is one block.
//
// Within an expert the order may differ from run to run, which changes no result.

// What `routing` holds: nothing, since there is one expert; each expert's count of consecutive rows; or each row's expert.
enum Kind { SINGLE, COUNTS, IDS };

struct RouteArguments {
    Region<const u32> routing;
    Region<Group> groups;
    Region<u16> c;
    i64 kind, words, rows, experts, group_rows, group_count;
    i64 c_halves;  // in a row of C; those rows that the counts leave out are zeroed
};

extern "C" __global__ void __launch_bounds__(256) experts_route(const RouteArguments args) {
    const u32 rows = args.rows, experts = args.experts, each = args.group_rows;
    // For each expert, and then for their end.
    u32 *const next_row = reinterpret_cast<u32*>(shared_memory()), *const first_group = next_row + experts + 1;
    const u32* routing = args.routing.get();
    Group* groups = args.groups.get();
    u32* order = reinterpret_cast<u32*>(groups + args.group_count);

    for (u32 e = threadIdx.x; e < experts; e += 256) {
        const bool is_negative = args.kind == COUNTS && routing[args.words * (e + 1) - 1] >> 31;
        next_row[e] = args.kind == SINGLE ? rows : args.kind == COUNTS && !is_negative ? expert_of(routing, e, args.words) : 0;
    }
    __syncthreads();
    for (u32 row = threadIdx.x; args.kind == IDS && row < rows; row += 256)
        if (const u32 e = expert_of(routing, row, args.words); e < experts) atomicAdd(&next_row[e], 1u);
    __syncthreads();
    for (u32 e = 0, row = 0, group = 0; threadIdx.x == 0 && e <= experts; ++e) {
        const u32 count = e < experts ? min(next_row[e], rows - row) : 0;
        next_row[e] = row, first_group[e] = group;
        row += count, group += (count + each - 1) / each;
    }
    __syncthreads();
    for (u32 e = threadIdx.x; e < experts; e += 256)
        for (u32 row = next_row[e], group = first_group[e]; row < next_row[e + 1]; row += each) groups[group++] = {e, row, min(each, next_row[e + 1] - row), 0};
    for (u32 group = first_group[experts] + threadIdx.x; group < args.group_count; group += 256) groups[group] = {~0u, 0, 0, 0};
    for (i64 at = next_row[experts] * args.c_halves + threadIdx.x; at < rows * args.c_halves; at += 256) args.c.get()[at] = 0;
    __syncthreads();  // the starts have been read
    for (u32 row = threadIdx.x; row < rows; row += 256) {
        if (args.kind != IDS) order[row] = row;
        else if (const u32 e = expert_of(routing, row, args.words); e < experts) order[atomicAdd(&next_row[e], 1u)] = row;
    }
}
