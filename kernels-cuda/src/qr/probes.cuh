// The probes by which an attempt is judged: Z, 32 columns of random signs, and Y = Q^T Z.
//
// With E = R - Q^T A, Y^T R - Z^T A is Y^T E. Its 32 entries for a column of E have that column's
// squared norm as their mean square, whatever the matrix.
#pragma once

#include "factoring.cuh"

// A lane's part of a probe tile as the tensor cores' B operand: [8 probes][high, high, low, low].
struct ProbeTile {
    uint4 operands[4][32];
};

DEVICE ProbeTile* probe_tiles(const Arguments& args, i64 matrix) {
    return reinterpret_cast<ProbeTile*>(verdict_of(args, matrix) + 1);
}

// The signs of one lane's part of one tile of Z.
struct Signs {
    u32 bits, magnitude;

    // Entries are 2^(top_exponent - 1), as large as those of a scaled column.
    DEVICE Signs(int tile, int lane, int top_exponent)
        : bits(32 * tile + lane + 1), magnitude((top_exponent + 14 << 10) * 0x10001u) {
#pragma unroll
        for (int round = 0; round < 3; ++round) {
            bits *= 0x9e3779b1u;
            bits ^= bits >> 15;
        }
    }

    // Rows 4t + 2 pair and the next of probe g + 8q, in f16.
    DEVICE u32 at(int q, int pair) const { return (bits << (2 * q + pair) & 0x80008000u) | magnitude; }
};
