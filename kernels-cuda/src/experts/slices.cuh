// Staged A: the groups' rows exactly as pipelined.cu and tcgen05.cu want them in shared memory.
//
// fp8_staging.cuh has its form in E4M3. In 16 bits it is [group][K-slice][row of the group][128 bytes], swizzled as
// `swizzled_operand` says. A K-slice has two blocks of K, which are eight words of codes. Its 16-byte piece 4h + p
// holds pair p of words h, 2 + h, 4 + h and 6 + h.
#pragma once

#include "groups.cuh"

DEVICE u32 slices_of(i64 k_blocks) { return (k_blocks + 1) / 2; }

// Where a slice of a group starts, in pieces.
DEVICE u64 slice_start(const Group& group, u32 slice, u32 slices) {
    return 8 * (u64(group.first) * slices + u64(slice) * group.count);
}

DEVICE u32 piece_in_slice(u32 place, u32 piece) { return 8 * place + (piece ^ place) % 8; }
