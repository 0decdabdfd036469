// What the launches of a tensor-core plan pass to each other: their arguments, and the contents of scratch.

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

// An ATTEMPT may use single products, and is checked. A REPAIR then redoes the matrices that failed.
enum Pass { ONLY, ATTEMPT, REPAIR };

// The outcome of an attempt: the bits of two doubles, so that an integer maximum can gather them.
struct Verdict {
    u64 least_norm;  // the 1-norm that A must have for the errors to be small enough
    u64 norm;        // the one that it has

    DEVICE bool passed() const { return least_norm <= norm; }
};

struct StripArguments {
    Region<const float> a;
    Region<float> h, tau;
    // Per matrix: an exponent per column and the block reflectors; after an attempt's, its `Verdict` and probes.
    Region<char> scratch;
    i64 m, n;
    i64 a_matrix_stride, a_row_stride, a_column_stride;
    i64 h_matrix_stride, h_row_stride, h_column_stride;
    i64 scratch_stride;
    i64 first_strip, strip_step, strips;
    i64 first_block, end_block;  // the reflectors to apply
    i64 factor;                  // whether to factor the strip afterwards; it is then `end_block`
    i64 top_exponent;            // columns are scaled to magnitudes below 2^top_exponent
    i64 pass, verdict_offset;

    DEVICE int* exponents(i64 matrix) const { return reinterpret_cast<int*>(scratch.get() + matrix * scratch_stride); }
    DEVICE char* reflectors(i64 matrix) const {
        return reinterpret_cast<char*>(exponents(matrix) + (n + WIDTH - 1) / WIDTH * WIDTH);
    }
    DEVICE Verdict* verdict(i64 matrix) const {
        return reinterpret_cast<Verdict*>(scratch.get() + matrix * scratch_stride + verdict_offset);
    }
};

struct Split {
    u32 high, low;
};

// Two values as f16 pairs whose sum keeps 22 bits of each.
DEVICE Split split(float first, float second) {
    const u32 high = pack_f16(first, second);
    const float2 kept = unpack_f16(high);
    return {high, pack_f16(first - kept.x, second - kept.y)};
}

struct Sum {
    DEVICE float operator()(float a, float b) const { return a + b; }
};

// For non-negative values.
struct Largest {
    DEVICE float operator()(float a, float b) const {
        return __uint_as_float(max(__float_as_uint(a), __float_as_uint(b)));
    }
};
