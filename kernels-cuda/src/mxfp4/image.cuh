// The image: activations exactly as the pipelined kernel wants them in shared memory.
//
// It is [group of rows][step][plane][row of the group][128 bytes], swizzled as `swizzled_operand` says.
// A step is two planes. Its 16-byte piece 4p + v holds, from each of the four
// blocks in turn, pair p of elements 8v to 8v + 7.

struct ImageArguments {
    Region<const uint4> a;
    Region<uint4> image;
    Region<const char> codes, scales;
    i64 m, n, blocks, group_rows, bias;
    i64 prefetched;  // blocks of weights to bring into L2

    DEVICE u32 steps() const { return (blocks + STEP_BLOCKS - 1) / STEP_BLOCKS; }

    // Where `piece` of a step of a row goes.
    DEVICE uint4* place(u32 row, u32 step, int piece) const {
        const u32 rows = group_rows, group = row / rows;
        const i64 plane = (i64(group) * steps() + step) * 2 + piece / 8;
        return image.get() + (plane * rows + (row - group * rows)) * 8 + (piece ^ row) % 8;
    }
};

// A quarter of one step of a row: four lanes hold a step, and lane v has elements 8v to 8v + 7 of each block.
struct Quarter {
    uint4 x[STEP_BLOCKS] = {};
    u32 peaks[STEP_BLOCKS];  // each block's largest magnitude, in both halves

    // The whole warp must call this. What lies beyond the edges is zero.
    DEVICE Quarter(const ImageArguments& args, u32 row, u32 step) {
        const u32 first = step * STEP_BLOCKS, end = row < u32(args.m) ? args.blocks : 0;
        const uint4* from = args.a.get() + 4 * (u64(row >> F16_ROWS) * u32(args.blocks) + first) + threadIdx.x % 4;
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t) {
            if (first + t < end) x[t] = from[4 * t];
        }
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t)
            x[t] = part_for(row, x[t]);
#pragma unroll
        for (int t = 0; QUANTIZED && t < STEP_BLOCKS; t += 2) {
            const u32 first = peaks_of(x[t]), second = peaks_of(x[t + 1]);
            u32 both = max_bf16(__byte_perm(first, second, 0x5410), __byte_perm(first, second, 0x7632));
            both = max_bf16(both, __shfl_xor_sync(ALL_LANES, both, 1));
            both = max_bf16(both, __shfl_xor_sync(ALL_LANES, both, 2));
            peaks[t] = __byte_perm(both, 0, 0x1010);
            peaks[t + 1] = __byte_perm(both, 0, 0x3232);
        }
    }
};
