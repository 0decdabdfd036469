// Turns bf16 activations into the tensor cores' B operand.
//
// K advances in steps of four blocks. A fragment is one step of eight rows: lane 4g + t has block t
// of row g, as four vectors of eight elements. Each vector is in the order 0 4 1 5 2 6 3 7, in
// which a word of weight codes widens most cheaply.

constexpr int STEP_BLOCKS = 4;

struct Fragment { uint4 vectors[4][32]; };

DEVICE u32 both_halves(u32 half) { return half * 0x10001u; }

// The bf16 pair 2^(scale - 127), or NaN.
DEVICE u32 scale_pair(u32 scale) { return both_halves(scale == NAN_SCALE ? 0x7fc0 : max(scale << 7, 0x40u)); }

// Replaces a block of 16 bf16 pairs by the values that their codes would decode to.
DEVICE void round_to_mxfp4(u32 (&pairs)[16], u32 bias) {
    constexpr u32 SIGNS = 0x80008000u, EXPONENTS = 0x7f807f80u;
    constexpr u32 ONE = 0x3f803f80u, SIX = 0x40c040c0u, NINETY_SIX = 0x42c042c0u;
    u32 peaks[2] = {};
#pragma unroll
    for (int i = 0; i < 16; ++i) peaks[i % 2] = max_bf16(peaks[i % 2], pairs[i] & ~SIGNS);
    const u32 peak = max_bf16(peaks[0], peaks[1]);
    const u32 scale = scale_byte(max(peak << 16, peak & 0xffff0000u), bias);
    const u32 down = both_halves((2 * UNIT_SCALE - min(scale, LARGEST_SCALE)) << 7), up = scale_pair(scale);
#pragma unroll
    for (int i = 0; i < 16; ++i) {
        const u32 y = max_bf16(min_bf16(mul_bf16(pairs[i], down), SIX), SIX | SIGNS);
        // Near 96 times its power of two, bf16's spacing is E2M1's at y, so adding that rounds y.
        const u32 power = max_bf16(y & EXPONENTS, ONE);
        pairs[i] = mul_bf16(fma_bf16(power, NINETY_SIX | SIGNS, fma_bf16(power, NINETY_SIX, y)), up);
    }
}

// Fills `lane`'s part of a fragment from the block at `from`, or with zeros if that is null.
DEVICE void fill_fragment(Fragment& to, int lane, const uint4* from, u32 bias) {
    u32 pairs[16] = {};
    if (from) {
#pragma unroll
        for (int v = 0; v < 4; ++v) {
            const uint4 loaded = from[v];
            pairs[4 * v] = loaded.x, pairs[4 * v + 1] = loaded.y, pairs[4 * v + 2] = loaded.z, pairs[4 * v + 3] = loaded.w;
        }
    }
    if (QUANTIZED) round_to_mxfp4(pairs, bias);
#pragma unroll
    for (int v = 0; v < 4; ++v) {
        const u32* p = &pairs[4 * v];
        to.vectors[v][lane] = make_uint4(__byte_perm(p[0], p[2], 0x5410), __byte_perm(p[0], p[2], 0x7632),
                                         __byte_perm(p[1], p[3], 0x5410), __byte_perm(p[1], p[3], 0x7632));
    }
}

