// Rows of A in E4M3. Each is padded with zeros to whole steps of K, and one more line of 128 bytes starts with its
// scale.
#pragma once

#include "../common.cuh"

constexpr int STEP_VECTORS = 8;

DEVICE i64 steps_of(i64 k_blocks) { return (k_blocks + 3) / 4; }

// Where the 16 bytes from element 16 `vector` of a row are, counted in such vectors.
DEVICE i64 fp8_index(i64 row, i64 vector, i64 k_blocks) {
    return row * (steps_of(k_blocks) + 1) * STEP_VECTORS + vector;
}

DEVICE i64 fp8_scale_index(i64 row, i64 k_blocks) {
    return fp8_index(row, steps_of(k_blocks) * STEP_VECTORS, k_blocks);
}
