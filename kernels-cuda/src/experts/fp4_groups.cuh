// Staged A in MXFP4: the groups' rows as paired_pipeline.cuh wants them in shared memory.
//
// The codes are [group][step][row][line], where a group has room for whole products. The scales are apart, with those
// of ROWS rows for each step of each group.
#pragma once

#include "groups.cuh"
#include "../mxfp4/fp4_step.cuh"
#include "../tcgen05.cuh"

// Where a step of the `index`-th group is.
struct StagedGroup {
    u64 first_line, first_scales;
    u32 step_lines;

    DEVICE StagedGroup(const Group& group, u32 index, u32 steps)
        : first_line((group.first + u64(index) * product_rows(1)) * steps),
          first_scales(u64(index) * steps),
          step_lines(product_rows(group.count)) {}

    DEVICE u64 line(u32 step) const { return first_line + u64(step) * step_lines; }
    DEVICE u64 scales(u32 step) const { return first_scales + step; }
};
