// One step of K for some rows, as the FP4 tensor cores want it in shared memory. SPANS is the scale bytes of a block.
#pragma once

#include "blocks.cuh"

// For tcgen05: words of four scales for each of COUNT rows, in tiles that `tmem_copy_scales` takes.
template <int COUNT, int SPANS>
struct Fp4Scales {
    static constexpr int TILES = (COUNT + 127) / 128;

    u32 words[SPANS][TILES][32][4];

    DEVICE u32& scale_word(u32 row, u32 i) { return words[i][row / 128][row % 32][row / 32 % 4]; }
};

// And a *line* of four blocks of codes for each row, of which block g has this place, as `swizzled_lines` says.
using Fp4Line = uint4[STEP_BLOCKS];
DEVICE u32 place_in_line(u32 row, u32 g) { return g ^ row / 2 % 4; }

template <int COUNT, int SPANS>
struct Fp4Step {
    Fp4Line codes[COUNT];
    Fp4Scales<COUNT, SPANS> scales;

    DEVICE uint4& block(u32 row, u32 g) { return codes[row][place_in_line(row, g)]; }
    DEVICE u32& code_word(u32 row, u32 g, u32 v) { return reinterpret_cast<u32*>(&block(row, g))[v]; }
    DEVICE u32& scale_word(u32 row, u32 i) { return scales.scale_word(row, i); }
};

// For `mma.sync`: eight rows, of which lane 4g + t has word t of each block of row g.
template <int SPANS>
struct Fp4Fragment {
    uint4 codes[32];
    u32 scales[8][SPANS];

    DEVICE u32& code_word(u32 row, u32 g, u32 v) { return reinterpret_cast<u32*>(&codes[4 * row + v])[g]; }
    DEVICE u32& scale_word(u32 row, u32 i) { return scales[row][i]; }
};

// In any of those, the scale of a `span` of the step.
template <typename Step>
DEVICE u8& scale_byte_of(Step& step, u32 row, u32 span) {
    return reinterpret_cast<u8*>(&step.scale_word(row, span / 4))[span % 4];
}

// The tensor cores take NVFP4's scales without their signs, so a block's codes must take those.
DEVICE uint4 with_signs_of(uint4 codes, u32 scales) {
    constexpr u32 SIGN_BITS = 0x88888888u;
    const u32 first = scales & 0x80 ? SIGN_BITS : 0, second = scales & 0x8000 ? SIGN_BITS : 0;
    return make_uint4(codes.x ^ first, codes.y ^ first, codes.z ^ second, codes.w ^ second);
}
