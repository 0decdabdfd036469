// Products on wgmma, of an image of A and prepacked weights.
//
// Constants: N_WARPS is a multiple of four, and the ring has STAGES rounds. In a round, each warpgroup along K takes
// one step. It widens its weights in registers while its earlier products run. One more warp only feeds the ring
// through TMA. If CLAIMED is not 0, that is a whole warpgroup, which gives up registers so that the
// others have that many.

constexpr int FEEDING_WARPS = CLAIMED ? 4 : 1;
constexpr int PLANE_BYTES = 8 * M_TILES * 128;
// A slab is 64 rows of the weights, whose steps follow each other in memory.
constexpr int SLABS = N_WARPS / 4 * N_TILES;

struct SlabCodes {
    uint4 tiles[4][2][32];
};
struct SlabScales {
    u16 tiles[4][32];
};

struct Ring {
    char images[STAGES][K_WARPS * 2 * PLANE_BYTES];
    SlabCodes codes[STAGES][SLABS][K_WARPS];
    SlabScales scales[STAGES][SLABS][K_WARPS];
    u64 filled[STAGES], emptied[STAGES];
};

static_assert(sizeof(Ring) == RING_BYTES, "the planner's size is out of date");

// Sets the top bit of each byte that is above LARGEST_FOLDED.
DEVICE u32 large_scales(u32 four) { return ((four & 0x7f7f7f7fu) + 0x7f7f7f7fu) & four; }

template <typename Total, int TILES>
DEVICE void pin_all(Total (&totals)[N_TILES][TILES][4]) {
#pragma unroll
    for (int at = 0; at < 4 * N_TILES * TILES; ++at)
        pin(totals[at / 4 / TILES][at / 4 % TILES][at % 4]);
}

struct Pipeline : Sums {
    Ring& ring = *reinterpret_cast<Ring*>(shared_memory());
    // The round in hand: its place in the ring, the place before, and the parity of the ring's laps.
    int slot = 0, last_slot = -1;
    u32 lap = 0;

    DEVICE Pipeline(const Region<u16>& c, const Extents& size) : Sums(c, size) {
        // A slot is filled by one arrival for the weights and one for the image, and emptied by one of
        // each thread that reads it: racecheck does not let one lane answer for its warp.
        if (threadIdx.x < STAGES) {
            mbarrier_init(&ring.filled[threadIdx.x], 2);
            mbarrier_init(&ring.emptied[threadIdx.x], 32 * WARPS);
        }
        __syncthreads();
    }

    DEVICE void advance() {
        last_slot = slot;
        if (++slot == STAGES) {
            slot = 0;
            lap ^= 1;
        }
    }

    // Rounds are named by their first `step`.
    DEVICE void fetch_weights(const SlabCodes* codes, const SlabScales* scales, i64 first_n, int step, int to) {
        const int count = min(K_WARPS, steps - step);
        mbarrier_expect_bytes(&ring.filled[to], count * SLABS * (sizeof(SlabCodes) + sizeof(SlabScales)));
#pragma unroll 1
        for (int slab = 0; slab < SLABS; ++slab) {
            const i64 from = min(first_n / 64 + slab, (size.n - 1) >> 6) * all_steps + first_step + step;
            tma_copy(ring.codes[to][slab], codes + from, count * sizeof(SlabCodes), &ring.filled[to]);
            tma_copy(ring.scales[to][slab], scales + from, count * sizeof(SlabScales), &ring.filled[to]);
        }
    }

    // Gives up the last round, once its products are done.
    DEVICE void release() {
        mbarrier_arrive(&ring.emptied[last_slot]);
        last_slot = -1;
    }

    // Adds a step. It has two parts for each plane, and a part is two products for each tile: one of the
    // operands in each of a block's four words. Batches of parts alternate between two sets of registers.
    template <int PLANES, typename Total, typename Widen>
    DEVICE void add_step(Total (&totals)[N_TILES][M_TILES][4], const Widen& widen) {
        constexpr int BATCH = N_TILES == 1 ? PLANES : 1;
        const u64 image = swizzled_operand(ring.images[slot] + k_warp * PLANES * PLANE_BYTES);
#pragma unroll
        for (int first = 0; first < 2 * PLANES; first += BATCH) {
            u32 a[BATCH][2][N_TILES][4];
#pragma unroll
            for (int at = 0; at < 8 * BATCH * N_TILES; ++at) {
                const int e = at % 4, i = at / 4 % N_TILES, product = at / 4 / N_TILES;
                a[product / 2][product % 2][i][e] = widen(i, e % 2, product % 2 * 2 + e / 2, first + product / 2);
            }
            wgmma_fence();
#pragma unroll
            for (int at = 0; at < 2 * BATCH * N_TILES; ++at) {
                const int i = at % N_TILES, product = at / N_TILES, k = 2 * first + product;
                wgmma(totals[i], a[product / 2][product % 2][i], image + (k / 4 * PLANE_BYTES + k % 4 * 32) / 16);
            }
            wgmma_commit();
            wgmma_wait<1>();  // the batch before is done, and with the first so is the last round
            if (first == 0 && last_slot >= 0) mbarrier_arrive(&ring.emptied[last_slot]);
        }
    }

    // Calls add(weights) on each of this warp's steps, and waits for the `totals`.
    template <typename Total, typename Add>
    DEVICE void each_step(Total (&totals)[N_TILES][M_TILES][4], Add add) {
        pin_all(totals);
#pragma unroll 1
        for (int step = k_warp; step < steps; step += K_WARPS, advance()) {
            mbarrier_wait(&ring.filled[slot], lap);
            Weights w;
#pragma unroll
            for (int i = 0; i < N_TILES; ++i) {
                const int slab = u32(n_warp * N_TILES) / 4, tile = u32(n_warp * N_TILES) % 4 + i;
                w.codes[i][0] = ring.codes[slot][slab][k_warp].tiles[tile][0][lane];
                w.codes[i][1] = ring.codes[slot][slab][k_warp].tiles[tile][1][lane];
                w.scales[i] = ring.scales[slot][slab][k_warp].tiles[tile][lane];
            }
            add(w);
        }
        wgmma_wait<0>();
        pin_all(totals);
    }

    DEVICE void multiply_bf16() {
        each_step(sums, [&](const Weights& w) {
            // The warps of a group must take the same branch, so each looks at all of the group's scales.
            u32 tops = 0;
#pragma unroll
            for (int i = 0; i < N_TILES; ++i) {
                const uint2 eight =
                    reinterpret_cast<const uint2*>(&ring.scales[slot][u32(n_warp) / 4 * N_TILES + i][k_warp])[lane];
                tops |= large_scales(eight.x) | large_scales(eight.y);
            }
            if (__builtin_expect(__any_sync(ALL_LANES, tops & 0x80808080u), 0))
                add_step<2>(sums, Widener<true>(w));
            else
                add_step<2>(sums, Widener<false>(w));
        });
    }
};
