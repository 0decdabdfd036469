// The grouped multiplication on wgmma, from an image of its groups. The blocks stay, and each takes the next tile
// when it has fetched the last, so that the ring fills for one while another is being stored.
//
// A tile is one group by 128 rows of the weights for each warpgroup, and its products are only as wide as the group
// needs. Lane 4g + t has words 2t and 2t + 1 of each plane, for two pairs of rows. If IMAGED, C is the next product's
// image, of which a warpgroup makes one plane, and those pairs are the ones whose outputs lie side by side in it.

static_assert(N_TILES == 2 && K_WARPS == 1 && (GATED || !IMAGED), "");

constexpr int TILE_ROWS = 32 * WARPS;

// A tile. After the last comes one whose group is empty.
struct Job {
    Group group;
    u32 across;
};

// Each job is beside the slot of its first step.
DEVICE Job* jobs() { return reinterpret_cast<Job*>(shared_memory() + sizeof(Ring)); }

// The work of one thread.
DEVICE void feed(Pipeline& pipeline, const GroupedArguments& args) {
    Ring& ring = pipeline.ring;
    Group* groups = args.groups.get();
    const u32 tiles = (args.n + TILE_ROWS - 1) / TILE_ROWS, planes = planes_of(args.blocks);
#pragma unroll 1
    for (u32 index = blockIdx.x;; index = gridDim.x + atomicAdd(&groups[args.product].taken, 1u)) {
        Job job = {{}, index % tiles};
        if (const Group* from = groups + index / tiles; index / tiles < args.group_count)
            job.group = {from->expert, from->first, from->count, 0};
        mbarrier_wait(&ring.emptied[pipeline.slot], pipeline.lap ^ 1);  // on the first lap, that does not wait
        jobs()[pipeline.slot] = job;
        // The empty groups are the last.
        if (job.group.count == 0)
            return mbarrier_arrive(&ring.filled[pipeline.slot]), mbarrier_arrive(&ring.filled[pipeline.slot]);
        const u32 plane_bytes = 128 * job.group.count;
        const char* image = args.a.get() + 16 * plane_start(job.group, 0, planes);
        const auto* codes = reinterpret_cast<const SlabCodes*>(args.codes.get() + job.group.expert * args.codes_stride);
        const auto* scales =
            reinterpret_cast<const SlabScales*>(args.scales.get() + job.group.expert * args.scales_stride);
#pragma unroll 1
        for (int step = 0; step < pipeline.steps; ++step, pipeline.advance()) {
            const int slot = pipeline.slot, count = min(2u, planes - 2 * step);
            mbarrier_wait(&ring.emptied[slot], pipeline.lap ^ 1);
            pipeline.fetch_weights(codes, scales, i64(job.across) * TILE_ROWS, step, slot);
            mbarrier_expect_bytes(&ring.filled[slot], count * plane_bytes);
#pragma unroll 1
            for (int plane = 0; plane < count; ++plane, image += plane_bytes)
                tma_copy(ring.images[slot] + plane * PLANE_BYTES, image, plane_bytes, &ring.filled[slot]);
        }
    }
}

// This thread's first pair of rows in a tile. The second is PAIRS_APART on.
constexpr int PAIRS_APART = IMAGED ? 4 : 8;

DEVICE u32 own_pair(u32 warp, u32 g) {
    return IMAGED ? warp / 4 * 64 + g / 2 * 16 + warp % 4 / 2 * 8 + warp % 2 * 2 + g % 2 : 16 * warp + g;
}

// The operands of two products: 16 of K for both pairs.
struct Operands {
    u32 pairs[2][4];
};

// A thread's weights in one plane.
struct Plane {
    const u8* scales;
    uint2 words[4];
    u32 factors[4];
    bool has_large;

    DEVICE Plane(const Pipeline& pipeline, u32 half) {
        const u32 pair = own_pair(pipeline.warp, pipeline.lane / 4), t = pipeline.lane % 4;
        const uint2* codes = reinterpret_cast<const uint2*>(pipeline.ring.codes[pipeline.slot]) + pair / 8 * 128 +
                             pair % 8 * 8 + 4 * half + t;
        scales = reinterpret_cast<const u8*>(pipeline.ring.scales[pipeline.slot]) + 8 * pair + 4 * half + t / 2 * 2;
        u32 largest = 0;
#pragma unroll
        for (int row = 0; row < 4; ++row) {
            words[row] = codes[row / 2 * (IMAGED ? 32 : 128) + row % 2 * 64];
            factors[row] = folded_factor(min(scale(row), LARGEST_FOLDED));
            largest = max(largest, scale(row));
        }
        has_large = __any_sync(ALL_LANES, largest > LARGEST_FOLDED);
    }

    DEVICE u32 scale(int row) const { return scales[row / 2 * 8 * PAIRS_APART + row % 2]; }

    DEVICE Operands widen(int k) const {
        Operands a;
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const int row = at / 4 * 2 + at % 2;
            a.pairs[at / 4][at % 4] =
                widen_pair(k / 2 ? words[row].y : words[row].x, k % 2 * 2 + at / 2 % 2, factors[row]);
        }
        if (__builtin_expect(has_large, 0)) {
#pragma unroll
            for (int at = 0; at < 8; ++at)
                a.pairs[at / 4][at % 4] = mul_bf16(a.pairs[at / 4][at % 4], second_factor(scale(at / 4 * 2 + at % 2)));
        }
        return a;
    }
};

// Adds up a tile whose first step is there. Weights widen while the products before them run. None is left running
// at the end of a turn of the loop, or ptxas would keep the operands of every width in registers throughout.
template <int TILES>
DEVICE void add_planes(Pipeline& pipeline, float (&sums)[2][TILES][4], u32 planes) {
    Plane plane(pipeline, 0);
    Operands a = plane.widen(0);
    pin_all(sums);
#pragma unroll 1
    for (u32 index = 0; index < planes; ++index) {
        const u64 image = swizzled_operand(pipeline.ring.images[pipeline.slot] + index % 2 * PLANE_BYTES);
#pragma unroll
        for (int k = 0; k < 4; ++k) {
            if (k > 0) a = plane.widen(k);
            wgmma_fence();
            wgmma(sums[0], a.pairs[0], image + 2 * k);
            wgmma(sums[1], a.pairs[1], image + 2 * k);
            wgmma_commit();
            if (k > 0) wgmma_wait<1>();
        }
        const bool is_last = index + 1 == planes, ends_step = is_last || index % 2 == 1;
        if (ends_step && !is_last) {
            pipeline.advance();
            mbarrier_wait(&pipeline.ring.filled[pipeline.slot], pipeline.lap);
        }
        // After the last plane these go unused.
        plane = Plane(pipeline, 1 - index % 2);
        a = plane.widen(0);
        if (is_last) pipeline.advance();
        wgmma_wait<0>();
        if (ends_step) pipeline.release();
    }
    pin_all(sums);
}

template <int TILES>
DEVICE void store(const GroupedArguments& args, const Job& job, const float (&sums)[2][TILES][4], u32 warp, u32 lane) {
    const Group& group = job.group;
    const Epilogue epilogue{args, group.expert};
    const i64 column = i64(job.across) * TILE_ROWS + 2 * own_pair(warp, lane / 4), second = column + 2 * PAIRS_APART;
    const uint2 bias_bits[2] = {epilogue.bias_bits(column), epilogue.bias_bits(second)};
    u32 rows[(TILES + 3) / 4];
#pragma unroll
    for (u32 i = 0; !IMAGED && 4 * i < TILES; ++i)
        rows[i] = args.rows_of(group)[min(32 * i + lane, group.count - 1)];
    const float2 biases[2] = {epilogue.bias_of(bias_bits[0]), epilogue.bias_of(bias_bits[1])};
    const int first_place = lane % 4 * 2, places = group.count - first_place;
    u32* plane =
        reinterpret_cast<u32*>(epilogue.c) + 4 * plane_start(group, column / 128, planes_of(args.n / 64)) + lane / 8;
#pragma unroll
    for (int at = 0; at < 2 * TILES; ++at) {
        const int j = at / 2, e = at % 2;
        auto sum = [&](int i, int row) { return sums[i][j][2 * row + e] + (row ? biases[i].y : biases[i].x); };
        if constexpr (IMAGED) {
            const u32 pair =
                pack_bf16(epilogue.activate(sum(0, 0), sum(0, 1)), epilogue.activate(sum(1, 0), sum(1, 1)));
            store_if(8 * j + e < places,
                     plane + 4 * piece_in_plane(first_place + e, warp % 4 * 2 + lane / 4 % 2) + 256 * j,
                     column < args.n ? pair : 0);
        } else {
            const u32 row = __shfl_sync(ALL_LANES, rows[j / 4], 8 * j % 32 + first_place + e);
            epilogue.store(8 * j + e < places && column < args.n, row, column, sum(0, 0), sum(0, 1));
            epilogue.store(8 * j + e < places && second < args.n, row, second, sum(1, 0), sum(1, 1));
        }
    }
}

// Multiplies at the least width that holds the group.
template <int TILES = M_TILES>
DEVICE void multiply(Pipeline& pipeline, const GroupedArguments& args, const Job& job) {
    constexpr int NARROWER = TILES > 16 ? TILES - 2 : TILES > 8 ? TILES - 4 : TILES > 2 ? TILES / 2 : 0;
    if constexpr (NARROWER > 0)
        if (__any_sync(ALL_LANES, job.group.count <= 8 * NARROWER)) return multiply<NARROWER>(pipeline, args, job);
    float sums[2][TILES][4] = {};
    add_planes(pipeline, sums, planes_of(args.blocks));
    // Otherwise the compiler keeps all that follows from the lane in registers throughout.
    int lane = pipeline.lane;
    pin(lane);
    store(args, job, sums, pipeline.warp, lane);
}

DEVICE void take_jobs(Pipeline& pipeline, const GroupedArguments& args) {
    // This bound is never reached. Without one, ptxas takes the loop for a spin in which lanes may part.
#pragma unroll 1
    for (i64 turn = 0; turn <= args.group_count * args.n; ++turn) {
        mbarrier_wait(&pipeline.ring.filled[pipeline.slot], pipeline.lap);
        const Job job = jobs()[pipeline.slot];
        if (__any_sync(ALL_LANES, job.group.count == 0)) return;
        if (__any_sync(ALL_LANES, i64(job.across) * TILE_ROWS + pipeline.warp / 4 * 128 < args.n)) {
            multiply(pipeline, args, job);
            continue;
        }
        // This warpgroup's rows are beyond the edge.
#pragma unroll 1
        for (int step = 0; step < pipeline.steps; ++step) {
            mbarrier_wait(&pipeline.ring.filled[pipeline.slot], pipeline.lap);
            pipeline.advance();
            pipeline.release();
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * (WARPS + FEEDING_WARPS), RESIDENT_BLOCKS)
    experts_pipelined(const __grid_constant__ GroupedArguments args) {
    const Extents size = {0, args.n, args.blocks, (args.blocks + STEP_BLOCKS - 1) / STEP_BLOCKS};
    Pipeline pipeline({}, size);
    grid_dependency_wait();
    launch_dependents();
    if (pipeline.warp >= WARPS) {
        if constexpr (CLAIMED > 0) setmaxnreg_decrease<32>();
        if (pipeline.warp == WARPS && pipeline.lane == 0) feed(pipeline, args);
    } else {
        if constexpr (CLAIMED > 0) setmaxnreg_increase<CLAIMED>();
        take_jobs(pipeline, args);
    }
}
