// One step of K for COUNT rows, as tcgen05 wants it in shared memory.
#pragma once

#include "mxfp4.cuh"

// Four blocks of codes for each row, swizzled as `swizzled_lines` says. A word has the four scales of a row.
template <int COUNT>
struct Fp4Step {
    static constexpr int SCALE_TILES = (COUNT + 127) / 128;

    uint4 codes[COUNT][STEP_BLOCKS];
    u32 scales[SCALE_TILES][32][4];

    DEVICE uint4& block(u32 row, u32 g) { return codes[row][g ^ row / 2 % 4]; }
    DEVICE u32& scales_of(u32 row) { return scales[row / 128][row % 32][row / 32 % 4]; }
};
