// What the kernels for experts share: which rows go to which expert, values of any type, and the epilogue.

// Up to a block's rows of one expert: `count` entries of the order, from `first`. The order follows the groups in
// scratch, and lists the rows of C expert by expert.
struct alignas(16) Group { u32 expert, first, count, unused; };

// The expert that entry `index` names, in ids of one or two `words`. It may be one that does not exist.
DEVICE u32 expert_of(const u32* ids, i64 index, i64 words) { return words == 2 && ids[2 * index + 1] ? ~0u : ids[words * index]; }

constexpr int NO_TYPE = 3;

DEVICE float load_value(const char* values, int type, i64 index) {
    if (type == F32) return reinterpret_cast<const float*>(values)[index];
    const u32 bits = reinterpret_cast<const u16*>(values)[index];
    return type == BF16 ? widen_16<BF16>(bits) : widen_16<F16>(bits);
}

DEVICE void store_value(char* values, int type, i64 index, float x) {
    if (type == F32) reinterpret_cast<float*>(values)[index] = x;
    else reinterpret_cast<u16*>(values)[index] = type == BF16 ? narrow_16<BF16>(x) : narrow_16<F16>(x);
}

struct GroupedArguments {
    Region<const char> a, codes, scales, bias;
    Region<char> c;
    Region<const Group> groups;
    i64 n, blocks, group_count;
    i64 first_expert, experts;       // those whose weights this launch has
    i64 codes_stride, scales_stride;  // from one expert to the next
    i64 sharing;                     // the consecutive rows of C that come from one row of A
    i64 bias_type, c_type, gated, alpha, limit;  // the last two are the bits of an f32

    DEVICE const u32* rows_of(const Group& group) const { return reinterpret_cast<const u32*>(groups.get() + group_count) + group.first; }
};

// Turns sums into outputs: the bias, then the clamped SwiGLU of neighbouring columns, and then the type.
struct Epilogue {
    const GroupedArguments& args;
    const i64 expert;
    const char* const bias = args.bias.get();
    char* const c = args.c.get();

    // `column` is even.
    DEVICE void store(i64 row, i64 column, float first, float second) const {
        if (column >= args.n) return;
        const bool has_second = column + 1 < args.n;
        if (args.bias_type != NO_TYPE) {
            first += load_value(bias, args.bias_type, expert * args.n + column);
            if (has_second) second += load_value(bias, args.bias_type, expert * args.n + column + 1);
        }
        if (args.gated) {
            // Comparisons keep NaN.
            const float limit = __uint_as_float(args.limit), gate = first > limit ? limit : first;
            const float linear = second > limit ? limit : second < -limit ? -limit : second;
            return store_value(c, args.c_type, (row * args.n + column) / 2, gate / (1 + exp2f(-1.442695041f * __uint_as_float(args.alpha) * gate)) * (linear + 1));
        }
        store_value(c, args.c_type, row * args.n + column, first);
        if (has_second) store_value(c, args.c_type, row * args.n + column + 1, second);
    }
};

