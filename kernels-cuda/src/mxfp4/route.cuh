// The choice between int8 and bf16 tensor cores, made on the device for all of a launch's rows.
//
// Twice a code's value is an integer up to 12, and still fits int8 after doubling three times. So a
// row whose scales lie within 3 of its least is exactly int8 times one unit, and products of such rows
// add up exactly in int32. If any row of either operand is not like that, bf16 is used.

constexpr u32 INTEGER_SPREAD = 3;
// Between these least scales, a sum times two units cannot leave f32's range on the way.
constexpr u32 LEAST_BASE = 64, MOST_BASE = 190;

struct Route {
    u32 needs_bf16, padding[3];

    // The unit of each row of the weights, padded to a tile, and then of A. It is 0 if there is none.
    DEVICE float* units() { return reinterpret_cast<float*>(this + 1); }
};

// The least and the largest of some scales.
struct Spread {
    u32 least = 255, most = 0;

    DEVICE void add(Spread other) { least = min(least, other.least), most = max(most, other.most); }

    // Gathers the lanes whose numbers differ in the bits from `first` up to `end`.
    DEVICE void gather(int first, int end) {
        for (int gap = first; gap < end; gap *= 2)
            add({__shfl_xor_sync(ALL_LANES, least, gap), __shfl_xor_sync(ALL_LANES, most, gap)});
    }

    // What an int8 of 1 stands for, or 0. With no scales at all any unit serves.
    DEVICE float unit() const {
        if (most < least) return 1;
        return most - least <= INTEGER_SPREAD && least >= LEAST_BASE && least <= MOST_BASE
                   ? power_of_two(int(least) - 128)
                   : 0;
    }
};

// The least scale of a row with this unit.
DEVICE u32 base_scale(float unit) { return (__float_as_uint(unit) >> 23) + 1; }
