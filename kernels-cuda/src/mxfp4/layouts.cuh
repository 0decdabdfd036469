// Where a block lies in each layout. A kernel's arguments define `KernelLayout`, and must come first.
#pragma once

#include "blocks.cuh"

// Which 16 bytes of the codes hold block g of row r, where a row has `k_blocks`.
DEVICE i64 codes_index(int layout, i64 r, i64 g, i64 k_blocks) {
    if (layout == AITER) return ((r >> 4) * k_blocks + g) * 16 + (r & 15);
    if (layout == PREPACKED)
        return ((r >> 6) * ((k_blocks + 3) >> 2) + (g >> 2)) * 256 + (r & 48) * 4 + (r & 1) * 32 + (r & 14) * 2 +
               (g & 3);
    return r * k_blocks + g;
}

// Where that block's scale bytes are, counted in blocks.
DEVICE i64 scale_index(int layout, i64 r, i64 g, i64 k_blocks) {
    if (layout == AITER)
        return ((r >> 5) * ((k_blocks + 7) >> 3) + (g >> 3)) * 256 + (g & 3) * 64 + (r & 15) * 4 + (g >> 2 & 1) * 2 +
               (r >> 4 & 1);
    if (layout == NVIDIA)
        return ((r >> 7) * ((k_blocks + 3) >> 2) + (g >> 2)) * 512 + (r & 31) * 16 + (r >> 5 & 3) * 4 + (g & 3);
    if (layout == PREPACKED)
        return ((r >> 6) * ((k_blocks + 3) >> 2) + (g >> 2)) * 256 + (r & 48) * 4 + (r & 14) * 4 + (g & 3) * 2 +
               (r & 1);
    return r * k_blocks + g;
}
