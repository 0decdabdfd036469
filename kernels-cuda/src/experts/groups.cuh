// Which rows go to which expert.
#pragma once

#include "../common.cuh"

// Up to a block's rows of one expert: `count` entries of the order, from `first`. The order follows the groups in
// scratch, and lists the rows of C expert by expert. `tiles_taken` starts as 0, and jobs.cuh counts tiles in it.
struct alignas(16) Group {
    u32 expert, first, count, tiles_taken;
};

// The expert that entry `index` names, in ids of one or two `words`. It may be one that does not exist.
DEVICE u32 expert_of(const u32* ids, i64 index, i64 words) {
    const u32 low = ids[words * index], last = ids[words * index + words - 1];
    return words == 2 && last ? ~0u : low;
}

// A group's part of the order, among so many `groups`.
DEVICE const u32* rows_of(const Group* groups, i64 group_count, const Group& group) {
    return reinterpret_cast<const u32*>(groups + group_count) + group.first;
}
