// The arguments of a grouped multiplication.

struct GroupedArguments {
    Region<const char> a, codes, scales, bias;
    Region<char> c;
    Region<Group> groups;
    i64 n, blocks, group_count;
    i64 first_expert, experts;        // those whose weights this launch has
    i64 codes_stride, scales_stride;  // from one expert to the next
    i64 sharing;                      // the consecutive rows of C that come from one row of A
    i64 bias_type, alpha, limit;      // the last two are the bits of an f32
    i64 waits_first;                  // whether the launch before this one may have made the groups
    i64 product;                      // how many others have had these groups: 0 or 1

    DEVICE const u32* rows_of(const Group& group) const {
        return reinterpret_cast<const u32*>(groups.get() + group_count) + group.first;
    }
};
