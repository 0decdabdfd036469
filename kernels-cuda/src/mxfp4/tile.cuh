// What the tensor-core MXFP4 kernels share: a warp's tile of C^T, its weights, and the sum over K.
//
// Constants: a warp has N_TILES tiles of 16 weight rows and M_TILES fragments of 8 rows of A; B is
// in layout LAYOUT; CLUSTERED if the blocks of a cluster split K between them.
//
// The weights are the MMA's A operand, since they are the long side when M is small. Lane 4g + t has
// block t of rows 2g and 2g + 1 of each tile, so it widens whole blocks and stores neighbouring
// outputs. Both operands are exact in bf16, so the products are those of FP4 hardware.

struct MatmulArguments {
    Region<const uint4> a;  // bf16 rows for the fused kernel, fragments for the streamed one
    Region<const uint4> codes;
    Region<const u8> scales;
    Region<u16> c;
    i64 m, n, blocks;
    i64 k_warps;      // warps of a block that split K; the others lie along N
    i64 block_steps;  // steps of K that a block takes
    i64 bias;
    i64 sums_offset;  // where in shared memory the partial sums go, after the activations
};

// One step of a warp's weights.
struct Weights {
    uint4 codes[N_TILES][2];
    u32 scales[N_TILES];  // a byte for each of the two rows
};

// Widens two codes, which lie `SHIFT` bits up each half of `word`, to bf16 times 2^-126.
template <int SHIFT>
DEVICE u32 widen_pair(u32 word) {
    // The product lays two copies of each code side by side: one gives the sign, one the magnitude.
    return (word & 0x000f000fu << SHIFT) * (0x1040u >> SHIFT) & 0x81c081c0u;
}

struct Tile {
    const MatmulArguments& args;
    const int lane = threadIdx.x % 32;
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
#if CLUSTERED
    const int rank = cluster_rank(), team = cluster_size();
#else
    static constexpr int rank = 0, team = 1;
#endif
    const int k_warps = args.k_warps, n_warps = blockDim.x / 32 / k_warps;
    const int k_warp = warp % k_warps, n_warp = warp / k_warps;
    const int blocks = args.blocks, all_steps = (blocks + STEP_BLOCKS - 1) / STEP_BLOCKS;
    const int first_step = rank * int(args.block_steps);
    const int steps = min(int(args.block_steps), all_steps - first_step);  // of this block; may be none
    const i64 block_n = i64(blockIdx.x / team) * n_warps * N_TILES * 16, first_m = i64(blockIdx.y) * M_TILES * 8;
    const uint4* codes[N_TILES];  // this lane's first row at block 0
    const u8* scales[N_TILES];
    int second_row[N_TILES];      // 1, or 0 where that row does not exist
    float sums[N_TILES][M_TILES][4] = {};

    DEVICE explicit Tile(const MatmulArguments& args) : args(args) {
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            // Rows beyond N repeat real ones, and their outputs are dropped.
            const i64 row = min(block_n + (n_warp * N_TILES + i) * 16 + lane / 4 * 2, (args.n - 1) & ~1ll);
            codes[i] = args.codes.get() + codes_index(LAYOUT, row, 0, blocks);
            scales[i] = args.scales.get() + scale_index(LAYOUT, row, 0, blocks);
            second_row[i] = LAYOUT == PREPACKED || row + 1 < args.n;
        }
#if CLUSTERED
        if (threadIdx.x == 0) init_inbox(inbox());
        __syncwarp();
        cluster_arrive();
#endif
    }

    DEVICE u64* inbox() const { return reinterpret_cast<u64*>(shared_memory() + args.sums_offset); }

    // The block of K that this lane has in `step`, or -1. In every layout the address of a block is
    // a term for its row plus a term for its place in the row.
    DEVICE int block_at(int step) const {
        const int g = (first_step + step) * STEP_BLOCKS + lane % 4;
        return step < steps && (LAYOUT == PREPACKED || g < blocks) ? g : -1;
    }

    DEVICE void prefetch(int step) const {
        const int g = block_at(step);
        if (g < 0) return;
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            prefetch_l2(codes[i] + codes_index(LAYOUT, lane % 2 * second_row[i], g, blocks));
            prefetch_l2(scales[i] + scale_index(LAYOUT, 0, g, blocks));
        }
    }

    // Padding is never read, since aiter leaves its scales there unset.
    DEVICE Weights load(int step) const {
        Weights w = {};
        const int g = block_at(step);
        if (g < 0) return w;
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
            w.codes[i][0] = codes[i][codes_index(LAYOUT, 0, g, blocks)];
            w.codes[i][1] = codes[i][codes_index(LAYOUT, second_row[i], g, blocks)];
            const u8* first = scales[i] + scale_index(LAYOUT, 0, g, blocks);
            w.scales[i] = LAYOUT == PREPACKED ? *reinterpret_cast<const u16*>(first)
                                              : *first | scales[i][scale_index(LAYOUT, second_row[i], g, blocks)] << 8;
        }
        return w;
    }

    // Adds one step: `w` times the M_TILES fragments at `a`.
    DEVICE void multiply(const Weights& w, const Fragment* a) {
        constexpr u32 TWO_TO_126 = 0x7e807e80u;
        u32 factors[N_TILES][2];
#pragma unroll
        for (int i = 0; i < N_TILES; ++i)
            factors[i][0] = scale_pair(w.scales[i] & 0xff), factors[i][1] = scale_pair(w.scales[i] >> 8);
#pragma unroll
        for (int v = 0; v < 4; ++v) {
            u32 operands[N_TILES][2][4];
#pragma unroll
            for (int i = 0; i < N_TILES; ++i) {
#pragma unroll
                for (int row = 0; row < 2; ++row) {
                    const uint4 block = w.codes[i][row];
                    const u32 word = v == 0 ? block.x : v == 1 ? block.y : v == 2 ? block.z : block.w;
                    const u32 pairs[4] = {widen_pair<0>(word), widen_pair<4>(word), widen_pair<0>(word >> 8), widen_pair<4>(word >> 8)};
#pragma unroll
                    for (int p = 0; p < 4; ++p)
                        operands[i][p / 2][row + p % 2 * 2] = mul_bf16(mul_bf16(pairs[p], TWO_TO_126), factors[i][row]);
                }
            }
#pragma unroll
            for (int j = 0; j < M_TILES; ++j) {
                const uint4 b = a[j].vectors[v][lane];
#pragma unroll
                for (int i = 0; i < N_TILES; ++i) mma_bf16(sums[i][j], operands[i][0], b.x, b.y);
#pragma unroll
                for (int i = 0; i < N_TILES; ++i) mma_bf16(sums[i][j], operands[i][1], b.z, b.w);
            }
        }
    }

    // Stores a finished MMA tile: weight tile `n_tile` of this block, by fragment `m_tile`.
    DEVICE void store(int n_tile, int m_tile, float4 sum) const {
        const i64 n = block_n + 16 * n_tile + lane / 4 * 2, m = first_m + 8 * m_tile + lane % 4 * 2;
        u16* c = args.c.get();
        const bool aligned = (u64(c) / 2 | args.n) % 2 == 0;
#pragma unroll
        for (int e = 0; e < 2; ++e) {
            if (m + e >= args.m || n >= args.n) continue;
            const u32 pair = e == 0 ? pack_bf16(sum.x, sum.z) : pack_bf16(sum.y, sum.w);
            u16* to = c + (m + e) * args.n + n;
            if (aligned) {
                *reinterpret_cast<u32*>(to) = pair;
            } else {
                to[0] = pair;
                if (n + 1 < args.n) to[1] = pair >> 16;
            }
        }
    }

    // Adds up the warps and blocks that split K, in a fixed order, and stores the result. MMA tiles
    // are dealt in turn to the blocks of the cluster, and each share goes straight to its tile's owner.
    DEVICE void finish() {
        const int shares = k_warps * team, tiles = n_warps * N_TILES * M_TILES;
        float4* gathered = reinterpret_cast<float4*>(inbox() + 2) + lane;  // [owned tile][share][lane]
#if CLUSTERED
        cluster_wait();  // every block's inbox exists
#endif
#pragma unroll
        for (int i = 0; i < N_TILES; ++i) {
#pragma unroll
            for (int j = 0; j < M_TILES; ++j) {
                const float4 sum = make_float4(sums[i][j][0], sums[i][j][1], sums[i][j][2], sums[i][j][3]);
                const u32 tile = (n_warp * N_TILES + i) * M_TILES + j;
                float4* to = gathered + 32 * (tile / team * shares + rank * k_warps + k_warp);
#if CLUSTERED
                send(tile % team, to, inbox(), bits_of(sum));
#else
                if (shares == 1) store(n_warp * N_TILES + i, j, sum);
                else *to = sum;
#endif
            }
        }
        const int owned = (tiles - rank + team - 1) / team;
#if CLUSTERED
        if (threadIdx.x == 0) expect_bytes(inbox(), owned * shares * 32 * sizeof(float4));
        wait_inbox(inbox(), 0);
        cluster_arrive();
#else
        if (shares == 1) return;
        __syncthreads();
#endif
        for (int index = warp; index < owned; index += blockDim.x / 32) {
            float4 sum = gathered[32 * index * shares];
            for (int share = 1; share < shares; ++share) sum = plus(sum, gathered[32 * (index * shares + share)]);
            const int tile = index * team + rank;
            store(tile / M_TILES, tile % M_TILES, sum);
        }
#if CLUSTERED
        cluster_wait();  // no block leaves while what it sent may be on its way
#endif
    }
};

