// The order in which persistent blocks take the tiles of C.
#pragma once

#include "../common.cuh"

// Tiles are numbered down bands of so many along M, so that those that run together share both operands in L2.
constexpr u32 BAND_TILES = 4;

struct TilePlace {
    u32 down, across;
};

DEVICE TilePlace place_of(u32 tile, u32 tiles_down, u32 tiles_across) {
    const u32 band_size = BAND_TILES * tiles_across;
    const u32 first_down = tile / band_size * BAND_TILES;
    const u32 height = min(BAND_TILES, tiles_down - first_down);
    return {first_down + tile % band_size % height, tile % band_size / height};
}
