// Stores a strip in H, and its V for later launches.
//
// Tiles are parked in shared memory first, so that one rolled loop can store them all. Code that runs only once is slow
// to fetch.
#pragma once

#include "strip_factor.cuh"

// Parks and zeroes the tiles above the diagonal block, which take no part in factoring.
DEVICE void retire_tiles(Strip& s) {
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        if (s.tile(i) < 0 || s.tile(i) >= s.start_tile) continue;
        park(s.c[i], s.shared.v[s.warp][i]);
#pragma unroll
        for (int at = 0; at < 16; ++at)
            s.c[i][at / 4][at % 4] = 0;
    }
}

// Turns tile i of a factored strip into what H holds, and stores V to `published` unless that is null.
DEVICE void finish_factors(const Strip& s, int i, float (&tile)[4][4], const Reflector& own, char* published) {
    float v[4][4];
#pragma unroll
    for (int q = 0; q < 4; ++q) {
        const float inverse = s.of_column(own.inverse, q);
#pragma unroll
        for (int e = 0; e < 4; ++e)
            v[q][e] = tile[q][e] * inverse;
    }
    if (s.turn(i) < 2) {
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const int by = -s.shared.factored_exponents[s.g + 8 * q];
            const float beta = s.of_column(own.beta, q);
#pragma unroll
            for (int e = 0; e < 4; ++e) {
                const int below = 16 * s.turn(i) + 4 * s.t + e - (s.g + 8 * q);
                tile[q][e] = below > 0 ? v[q][e] : scale_by(below == 0 ? beta : tile[q][e], by);
                if (below <= 0) v[q][e] = below == 0;
            }
        }
    } else {
#pragma unroll
        for (int at = 0; at < 16; ++at)
            tile[at / 4][at % 4] = v[at / 4][at % 4];
    }
#pragma unroll
    for (int q = 0; q < 4 && published; ++q)
        publish_v(s, published, i, q, v[q]);
}

// The tiles before `finished` hold rows of R, and are unscaled. The rest stay scaled unless the strip `is_factored`.
DEVICE void store_strip(Strip& s, const Columns& h, int finished, bool is_factored, const Reflector& own,
                        char* published) {
#pragma unroll
    for (int i = 0; i < TILES; ++i)
        if (s.tile(i) >= s.start_tile) park(s.c[i], s.shared.v[s.warp][i]);
#pragma unroll 1
    for (int i = 0; i < TILES && s.tile(i) >= 0; ++i) {
        float tile[4][4];
        unpark(tile, s.shared.v[s.warp][i]);
        if (s.tile(i) < finished) {
#pragma unroll
            for (int at = 0; at < 16; ++at)
                tile[at / 4][at % 4] = scale_by(tile[at / 4][at % 4], -s.shared.exponents[s.g + at / 4 * 8]);
        } else if (is_factored) {
            finish_factors(s, i, tile, own, published);
        }
        h.store(tile, 16 * s.tile(i), s.shared.v[s.warp][i]);
    }
}
