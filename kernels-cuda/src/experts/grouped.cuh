// The arguments of a grouped multiplication, and its epilogue. C is of type C_TYPE.

struct GroupedArguments {
    Region<const char> a, codes, scales, bias;
    Region<char> c;
    Region<const Group> groups;
    i64 n, blocks, group_count;
    i64 first_expert, experts;       // those whose weights this launch has
    i64 codes_stride, scales_stride;  // from one expert to the next
    i64 sharing;                     // the consecutive rows of C that come from one row of A
    i64 bias_type, alpha, limit;      // the last two are the bits of an f32
    i64 waits_first;                  // whether the launch before this one may have made the groups
    i64 words;                        // of an id, where blocks route by themselves

    DEVICE const u32* rows_of(const Group& group) const { return reinterpret_cast<const u32*>(groups.get() + group_count) + group.first; }
};

// The epilogue's arithmetic, on NVIDIA's own instructions where there are any. They keep NaN.
#ifdef __CUDA_ARCH__
DEVICE float at_most(float x, float limit) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
    return x;
}

// 1 / (1 + 2^x), to a few units in the last place.
DEVICE float logistic(float x) {
    asm("ex2.approx.ftz.f32 %0, %0; add.f32 %0, %0, 1.0; rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE u16 narrowed(float x) {
    u16 bits;
    if (C_TYPE == BF16) asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    else asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#else
DEVICE float at_most(float x, float limit) { return x > limit ? limit : x; }
DEVICE float logistic(float x) { return 1 / (1 + exp2f(x)); }
DEVICE u16 narrowed(float x) { return narrow_16<C_TYPE>(x); }
#endif

// Turns sums into outputs: the bias, then if GATED the clamped SwiGLU of neighbouring columns, and then the type.
// It works on a pair of columns, of which the first is even.
struct Epilogue {
    const GroupedArguments& args;
    const i64 expert;
    const char* const bias = args.bias.get();
    char* const c = args.c.get();

    DEVICE float2 bias_at(i64 column) const {
        auto one = [&](i64 at) { return args.bias_type == NO_TYPE || at >= args.n ? 0 : load_value(bias, args.bias_type, expert * args.n + at); };
        return make_float2(one(column), one(column + 1));
    }

    DEVICE float activate(float first, float second) const {
        const float limit = __uint_as_float(args.limit), gate = at_most(first, limit), linear = -at_most(-at_most(second, limit), limit);
        return gate * logistic(-1.442695041f * __uint_as_float(args.alpha) * gate) * (linear + 1);
    }

    // The work is done even if it is not `wanted`, so that a run of these has no branch.
    DEVICE void store(bool wanted, u32 row, i64 column, float first, float second) const {
        constexpr int SIZE = C_TYPE == F32 ? 4 : 2;
        char* to = c + (column >> GATED) * SIZE + row * u64((args.n >> GATED) * SIZE);
        auto put = [&](bool is_wanted, int i, float x) {
            const u16 bits = narrowed(x);
            if (is_wanted && C_TYPE == F32) reinterpret_cast<float*>(to)[i] = x;
            if (is_wanted && C_TYPE != F32) reinterpret_cast<u16*>(to)[i] = bits;
        };
        if (GATED) {
            put(wanted, 0, activate(first, second));
        } else if (C_TYPE == F32 && (u64(c) / 4 | args.n) % 2 == 0) {
            if (wanted) *reinterpret_cast<float2*>(to) = make_float2(first, second);
        } else {
            put(wanted, 0, first), put(wanted && column + 1 < args.n, 1, second);
        }
    }
};

