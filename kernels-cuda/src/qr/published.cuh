// What the launches of a tensor-core plan pass to each other: their block reflectors.
#pragma once

#include "../ptx.cuh"

constexpr int WIDTH = 32;

// A published block reflector is its T factor followed by the tiles of V, from its diagonal down.
// Each value is split into two f16, high and low, after a scaling that keeps the low part normal.
// A tile is 16 matrices for `ldmatrix`: [q][high, low][rows 4t and 4t + 1, the other two].
constexpr int T_FRAGMENTS = 6;
constexpr int T_BYTES = T_FRAGMENTS * 32 * 16;
constexpr int TILE_BYTES = 2048;
constexpr float FACTOR_SCALE = 4096.0f;

// The place of T's rows 16k.. and columns 8n.. among its fragments. Those below the diagonal have none.
DEVICE int t_fragment(int k, int n) { return k == 0 ? n : 2 + n; }

// Where block reflector `block` starts among a matrix's reflectors, if the matrix has `tiles` tiles.
DEVICE i64 reflector_offset(int block, int tiles) {
    return i64(block) * T_BYTES + i64(block) * (tiles - block + 1) * TILE_BYTES;
}

struct Split {
    u32 high, low;
};

// Two values as f16 pairs whose sum keeps 22 bits of each.
DEVICE Split split(float first, float second) {
    const u32 high = pack_f16(first, second);
    const float2 kept = unpack_f16(high);
    return {high, pack_f16(first - kept.x, second - kept.y)};
}
