// C = A B^T in plain SIMT, with B in layout LAYOUT. A is plain MXFP4 if QUANTIZED, and else of
// type TYPE, as C always is.
//
// A block of 256 threads makes 32 x 32 outputs. For each block of K, thread i decodes four elements
// of row i / 8 of each operand to shared memory, and then adds to four outputs in row i / 8 of C.

constexpr int SIDE = 32;

struct MultiplyArguments {
    Region<const u16> a;
    Region<const u8> a_scales;
    Region<const u16> codes;
    Region<const u8> scales;
    Region<u16> c;
    i64 m, n, blocks;
};

struct MultiplyShared { float a[SIDE][BLOCK + 1], b[SIDE][BLOCK + 1]; };

static_assert(sizeof(MultiplyShared) == SHARED_BYTES, "the planner's size is out of date");

extern "C" __global__ void __launch_bounds__(256) mxfp4_multiply(const MultiplyArguments args) {
    MultiplyShared& shared = *reinterpret_cast<MultiplyShared*>(shared_memory());
    const i64 across = (args.n + SIDE - 1) / SIDE;
    const i64 first_m = folded_block() / across * SIDE, first_n = folded_block() % across * SIDE;
    if (first_m >= args.m) return;
    const int row = threadIdx.x / 8, part = threadIdx.x % 8;
    // Rows beyond the edges repeat the last one, and their outputs are dropped.
    const i64 m = min(first_m + row, args.m - 1), n = min(first_n + row, args.n - 1);
    float totals[4] = {};
    for (i64 g = 0; g < args.blocks; ++g) {
        const i64 a_block = m * args.blocks + g;
        const u32 codes = args.codes.get()[8 * codes_index(LAYOUT, n, g, args.blocks) + part];
        const u32 scale = args.scales.get()[scale_index(LAYOUT, n, g, args.blocks)];
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            shared.a[row][4 * part + e] = QUANTIZED
                ? decode(args.a.get()[8 * a_block + part] >> 4 * e, args.a_scales.get()[a_block])
                : widen_16<TYPE>(args.a.get()[BLOCK * a_block + 4 * part + e]);
            shared.b[row][4 * part + e] = decode(codes >> 4 * e, scale);
        }
        __syncthreads();
#pragma unroll
        for (int e = 0; e < 4; ++e) {
            float sum = 0;
            for (int k = 0; k < BLOCK; ++k) sum = fmaf(shared.a[row][k], shared.b[4 * part + e][k], sum);
            totals[e] += sum;
        }
        __syncthreads();  // the tiles have been read
    }
#pragma unroll
    for (int e = 0; e < 4; ++e) {
        const i64 column = first_n + 4 * part + e;
        if (first_m + row < args.m && column < args.n) args.c.get()[m * args.n + column] = narrow_16<TYPE>(totals[e]);
    }
}
