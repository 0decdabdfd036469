// Applies block reflectors to a strip on the tensor cores: C -= V (T^T (V^T C)).
//
// Every product takes three f16 multiplications (high x high, high x low, low x high), which gives
// f32's accuracy. Tensor cores truncate as they accumulate, so C itself is never their accumulator.

// Starts copying the rows of reflector `block` that meet this warp's tile i. Always one group.
DEVICE void fetch_tile(Strip& s, int i, const char* reflectors, int block, int end_block) {
    const int tile = s.tile(i) - 2 * block;
    if (block < end_block && tile >= 0) {
        const char* from = reflectors + reflector_offset(block, s.end_tile) + T_BYTES + tile * TILE_BYTES;
#pragma unroll
        for (int piece = 0; piece < TILE_BYTES / 16; piece += 32)
            copy_async(&s.shared.v[s.warp][i][piece + s.lane], from + 16 * (piece + s.lane));
    }
    commit_copies();
}

// The groups of 16 columns that go through a product together. Both at once read V only once, but
// need more registers than a block of four tiles leaves when two share a multiprocessor.
constexpr int HALVES = TILES == 4 ? 1 : 2;

// Leaves this warp's share of V^T C in shared memory, for the columns from quarter Q on.
template <int Q>
DEVICE void project(Strip& s, int block) {
    float w[HALVES][4][4] = {};  // [16 columns][8 reflectors]
    for_each_constant<TILES>([&](auto index) {
        constexpr int i = index.value;
        if (Q == 0) {
            wait_copies<TILES - 1 - i>();
            __syncwarp();  // lanes read what other lanes copied
        }
        if (s.tile(i) < 2 * block) return;
        u32 high[HALVES][4], low[HALVES][4];
#pragma unroll
        for (int q = 0; q < 2 * HALVES; ++q) {
#pragma unroll
            for (int pair = 0; pair < 2; ++pair) {
                const Split parts = split(s.c[i][Q + q][2 * pair], s.c[i][Q + q][2 * pair + 1]);
                high[q / 2][q % 2 + 2 * pair] = parts.high;
                low[q / 2][q % 2 + 2 * pair] = parts.low;
            }
        }
        uint4 v[4];
#pragma unroll
        for (int n = 0; n < 4; ++n) v[n] = load_matrices(&s.shared.v[s.warp][i][32 * n + s.lane]);
#pragma unroll
        for (int term = 0; term < 3; ++term) {
#pragma unroll
            for (int at = 0; at < 4 * HALVES; ++at) {
                const int half = at / 4, n = at % 4;
                mma_f16(w[half][n], term == 0 ? low[half] : high[half], term == 1 ? v[n].z : v[n].x, term == 1 ? v[n].w : v[n].y);
            }
        }
    });
#pragma unroll
    for (int q = 0; q < 2 * HALVES; ++q) {
#pragma unroll
        for (int n = 0; n < 4; ++n)
            s.shared.projections[Q + q][s.warp][n][s.lane] = make_float2(w[q / 2][n][q % 2 * 2], w[q / 2][n][q % 2 * 2 + 1]);
    }
}

// The place of T's rows 16k.. and columns 8n.. among its fragments. Those below the diagonal have none.
DEVICE int t_fragment(int k, int n) { return k == 0 ? n : 2 + n; }

// Sums the shares of V^T C, multiplies by T^T, and gives the result to every warp of the team. One
// warp does this for each quarter of the columns. `step` counts the reflectors applied so far.
//
// Each buffer here is next written only after every reader has passed the following barrier or
// inbox, which it reaches only after reading.
DEVICE void weigh(Strip& s, const uint4* t_factor, int step) {
    uint4 t[T_FRAGMENTS];
    if (s.warp < 4) {
#pragma unroll
        for (int i = 0; i < T_FRAGMENTS; ++i) t[i] = t_factor[32 * i + s.lane];
    }
    __syncthreads();
    for (int q = s.warp; q < 4; q += WARPS) {
        float4 w[2];
#pragma unroll
        for (int k = 0; k < 2; ++k) {
#pragma unroll
            for (int other = 0; other < WARPS; ++other) {
                const float2 first = s.shared.projections[q][other][2 * k][s.lane];
                const float2 second = s.shared.projections[q][other][2 * k + 1][s.lane];
                const float4 share = make_float4(first.x, first.y, second.x, second.y);
                w[k] = other == 0 ? share : plus(w[k], share);
            }
        }
#if CLUSTERED
        const int owner = q % s.team;
        auto* shares = &s.shared.team_projections[q - owner];
        u64* inbox = &s.shared.projections_inbox[q];
        if (s.rank != owner) {
#pragma unroll
            for (int k = 0; k < 2; ++k) send(owner, &shares[s.rank][k][s.lane], inbox, bits_of(w[k]));
            continue;
        }
        if (s.lane == 0) expect_bytes(inbox, (s.team - 1) * sizeof(shares[0]));
        wait_inbox(inbox, step % 2);
#pragma unroll
        for (int peer = 0; peer < MAX_TEAM; ++peer) {
            if (peer < s.team && peer != owner)
                w[0] = plus(w[0], shares[peer][0][s.lane]), w[1] = plus(w[1], shares[peer][1][s.lane]);
        }
#endif
        // The high parts of the eight columns take rows 0 to 7 of the product, the low parts the rest.
        constexpr float UNSCALE = 1 / FACTOR_SCALE;
        float y[4][4] = {};
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            const Split first = split(w[k].x * UNSCALE, w[k].y * UNSCALE);
            const Split second = split(w[k].z * UNSCALE, w[k].w * UNSCALE);
            const u32 a[4] = {first.high, first.low, second.high, second.low};
#pragma unroll
            for (int n = 2 * k; n < 4; ++n) mma_f16(y[n], a, t[t_fragment(k, n)].z, t[t_fragment(k, n)].w);
#pragma unroll
            for (int n = 2 * k; n < 4; ++n) mma_f16(y[n], a, t[t_fragment(k, n)].x, t[t_fragment(k, n)].y);
        }
        // In a cluster, the result is laid out where this warp's shares were, and sent from there.
        u32* to = CLUSTERED ? reinterpret_cast<u32*>(s.shared.projections[q]) : reinterpret_cast<u32*>(s.shared.y[q]);
        if (CLUSTERED) __syncwarp();
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            const Split parts = split((y[n][0] + y[n][2]) * UNSCALE, (y[n][1] + y[n][3]) * UNSCALE);
            to[32 * n + s.lane] = parts.high, to[32 * (4 + n) + s.lane] = parts.low;
        }
#if CLUSTERED
        __syncwarp();
        const uint4 high = reinterpret_cast<uint4*>(to)[s.lane], low = reinterpret_cast<uint4*>(to)[32 + s.lane];
        for (int peer = 0; peer < s.team; ++peer) {
            send(peer, &s.shared.y[q][0][s.lane], &s.shared.y_inbox, high);
            send(peer, &s.shared.y[q][1][s.lane], &s.shared.y_inbox, low);
        }
#endif
    }
#if CLUSTERED
    if (threadIdx.x == 32 * WARPS - 1) expect_bytes(&s.shared.y_inbox, sizeof(s.shared.y));
    wait_inbox(&s.shared.y_inbox, step % 2);
#endif
    __syncthreads();
}

// C -= V Y, for the columns from quarter Q on. As each tile of V is used up, the next reflector's
// starts to arrive in its place.
template <int Q>
DEVICE void subtract(Strip& s, const char* reflectors, int block, int end_block) {
    u32 y[HALVES][2][2][4];  // [16 columns][high, low][16 reflectors]
#pragma unroll
    for (int at = 0; at < 4 * HALVES; ++at) {
        const int half = at / 4, part = at / 2 % 2, k = at % 2;
        const uint4 m = load_matrices(&s.shared.y[Q + 2 * half + s.lane / 8 % 2][part][16 * k + 8 * (s.lane / 16) + s.lane % 8]);
        u32(&to)[4] = y[half][part][k];
        to[0] = m.x, to[1] = m.y, to[2] = m.z, to[3] = m.w;
    }
    // The four matrices of a load: the high parts of 8 reflectors and of the next 8, then the low.
    const int row = s.lane % 8 + 32 * (s.lane / 8 % 2) + 16 * (s.lane / 16);
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        if (s.tile(i) >= 2 * block) {
            uint4 v[2][2];  // [pair of rows][16 reflectors]
            float d[HALVES][2][4] = {};
#pragma unroll
            for (int at = 0; at < 4; ++at)
                v[at / 2][at % 2] = load_matrices_transposed(&s.shared.v[s.warp][i][64 * (at % 2) + 8 * (at / 2) + row]);
            // The small terms go first, so that truncation costs the least.
#pragma unroll
            for (int term = 0; term < 6; ++term) {
                const bool low_y = term / 2 == 0, low_v = term / 2 == 1;
#pragma unroll
                for (int at = 0; at < 2 * HALVES; ++at) {
                    const uint4 b = v[at % 2][term % 2];
                    mma_f16(d[at / 2][at % 2], y[at / 2][low_y][term % 2], low_v ? b.z : b.x, low_v ? b.w : b.y);
                }
            }
#pragma unroll
            for (int q = 0; q < 2 * HALVES; ++q) {
#pragma unroll
                for (int e = 0; e < 4; ++e) s.c[i][Q + q][e] -= d[q / 2][e / 2][q % 2 * 2 + e % 2] * (1 / FACTOR_SCALE);
            }
        }
        if (Q + 2 * HALVES == 4) {
            __syncwarp();  // every lane has read the tile
            fetch_tile(s, i, reflectors, block + 1, end_block);
        }
    }
}

// Applies blocks first..end, of which the first is already being fetched.
DEVICE void apply(Strip& s, const char* reflectors, int first, int end) {
#pragma unroll 1
    for (int block = first; block < end; ++block) {
        for_each_constant<2 / HALVES>([&](auto pass) { project<2 * pass.value>(s, block); });
        weigh(s, reinterpret_cast<const uint4*>(reflectors + reflector_offset(block, s.end_tile)), block - first);
        for_each_constant<2 / HALVES>([&](auto pass) { subtract<2 * pass.value>(s, reflectors, block, end); });
    }
}

