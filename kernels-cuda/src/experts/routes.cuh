// What the kernels for experts share: which rows go to which expert, and values of any type.

// Up to a block's rows of one expert: `count` entries of the order, from `first`. The order follows the groups in
// scratch, and lists the rows of C expert by expert. `taken` starts as 0, and pipelined.cu counts tiles in it.
struct alignas(16) Group {
    u32 expert, first, count, taken;
};

// The expert that entry `index` names, in ids of one or two `words`. It may be one that does not exist.
DEVICE u32 expert_of(const u32* ids, i64 index, i64 words) {
    const u32 low = ids[words * index], last = ids[words * index + words - 1];
    return words == 2 && last ? ~0u : low;
}

constexpr int NO_TYPE = 3;

// Loading a value and widening it are apart, so that no load need wait for the one before it.
DEVICE u32 load_bits(const char* values, int type, i64 index) {
    return type == F32 ? reinterpret_cast<const u32*>(values)[index] : reinterpret_cast<const u16*>(values)[index];
}

DEVICE float value_of(u32 bits, int type) {
    return type == F16 ? widen_16<F16>(bits) : __uint_as_float(type == BF16 ? bits << 16 : bits);
}

DEVICE void store_value(char* values, int type, i64 index, float x) {
    if (type == F32)
        reinterpret_cast<float*>(values)[index] = x;
    else
        reinterpret_cast<u16*>(values)[index] = type == BF16 ? narrow_16<BF16>(x) : narrow_16<F16>(x);
}
