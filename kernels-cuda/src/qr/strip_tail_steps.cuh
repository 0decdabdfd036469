// Lets a tail take part in steps of one reflector each, without a pass over it for every step.
//
// The tail stays as it was while the steps gather their weights in Y. Its products with a reflector follow from small
// matrices that are made beforehand and kept up to date. Each warp has some of their rows, and a lane has its
// `own_column`. What a warp makes of those joins its held rows' sums in `Strip::reduce`.
#pragma once

#include "strip_tail.cuh"

constexpr int TAIL_STEP_ROWS = WIDTH / WARPS;

// Calls work(row) on this warp's rows of the small matrices.
template <typename Work>
DEVICE void each_step_row(const Strip& s, Work work) {
#pragma unroll
    for (int r = 0; r < TAIL_STEP_ROWS; ++r)
        work(TAIL_STEP_ROWS * s.warp + r);
    __syncwarp();
}

// Adds up the warps' `w`, in order.
DEVICE void sum_over_block(const Strip& s, const Projections& w, float (*sums)[WIDTH]) {
    const float2* parked = reinterpret_cast<const float2*>(tail_room(s, 0)) + threadIdx.x;
    // This thread's pair is the one that lane 4g + t had as w[half][n][2 * lower], and the next.
    const int n = threadIdx.x / 64, g = threadIdx.x / 8 % 8, t = threadIdx.x / 2 % 4, lower = threadIdx.x % 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
        park(w[half], tail_room(s, s.warp));
        __syncthreads();
        float2 sum = {};
#pragma unroll
        for (int warp = 0; warp < WARPS; ++warp) {
            const float2 share = parked[warp * TILE_BYTES / sizeof(float2)];
            sum = make_float2(sum.x + share.x, sum.y + share.y);
        }
        const int column = 16 * half + 8 * lower + g;
        sums[8 * n + 2 * t][column] = sum.x, sums[8 * n + 2 * t + 1][column] = sum.y;
        __syncthreads();
    }
}

// Readies the weights that the steps have gathered.
DEVICE void end_tail_steps(Strip& s) {
    __syncthreads();  // Y is whole
    split_tail_y(s, [&](int column, int reflector) { return tail_shared(s).y[column][reflector]; });
}

DEVICE void clear_tail_y(const Strip& s) {
    each_step_row(s, [&](int row) { tail_shared(s).y[s.own_column()][row] = 0; });
}

// Adds this lane's `share` of its `own_column` to the `parts` of a `reduce`.
DEVICE void add_share(const Strip& s, float (&parts)[4], float share) {
#pragma unroll
    for (int q = 0; q < 4; ++q)
        parts[q] += s.t == q ? share : 0;
}

// Applies the reflectors of a block one by one.
struct TailReflection {
    // The block's part of V^T V. It lies where the held rows' Y would.
    DEVICE static auto gram_of(const Strip& s) { return reinterpret_cast<float (*)[WIDTH]>(s.shared.y); }

    DEVICE static void begin(Strip& s, int block) {
        const TailPass pass{s};
        Projections gram = {};
        const TailTiles reflectors = pass.of_strip(block);
        pass.each_tile(
            reflectors, [&](int tile) { return reflectors.load(tile); },
            [&](int, const Tile& v) { pass.project(gram, v, v); });
        sum_over_block(s, gram, gram_of(s));
        Projections w = {};
        project_tail(s, block, w);
        sum_over_block(s, w, pass.shared.projections);
    }

    DEVICE static void add_dots(const Strip& s, int j, float (&dots)[4]) {
        if (j / TAIL_STEP_ROWS == s.warp) add_share(s, dots, tail_shared(s).projections[j][s.own_column()]);
    }

    // Each column gains its `weight` times reflector j.
    DEVICE static void step(const Strip& s, int j, float weight) {
        TailShared& shared = tail_shared(s);
        each_step_row(s, [&](int row) {
            shared.projections[row][s.own_column()] += weight * gram_of(s)[row][j];
            if (row == j) shared.y[s.own_column()][j] = -weight;
        });
    }

    DEVICE static void end(Strip& s, int block) {
        TailUpdate update{block, false};
        end_tail_steps(s);
        update.begin(s);
        update.finish(s);
    }
};

// Factors a column at a time. The tail stands for itself times the mixture I - Y, and `projections` has the products of
// its columns as they are with those that they stand for. The mixture magnifies the rounding errors of those, so the
// tail is brought up to date whenever a column's would be too large.
struct TailFactoring {
    int first_step;  // the first since then
    float norm;      // of the whole team's tail in `own_column`, at that step

    DEVICE static float mixture(const Strip& s, int row, int column) {
        return float(row == column) - tail_shared(s).y[column][row];
    }

    // Brings the tail up to date, and multiplies each column by its `factor`.
    DEVICE static void catch_up(Strip& s, float factor) {
        end_tail_steps(s);
        const TailPass pass{s};
        mix_tail(pass, factor, [&](int tile, const Tile& c) { pass.own().store(tile, c); });
    }

    // Starts from the tail as it is, at step j.
    DEVICE void start(Strip& s, int j) {
        // With no less than this, the mixture of a tail of zeros cannot overflow.
        constexpr float LEAST_NORM = 0x1p-60f;
        TailShared& shared = tail_shared(s);
        Projections gram = {};
        add_tail_gram(s, gram);
        sum_over_block(s, gram, shared.projections);
        clear_tail_y(s);
        float squares[4] = {};
        if (s.warp == 0) add_share(s, squares, shared.projections[s.own_column()][s.own_column()]);
        norm = fmaxf(sqrtf(s.reduce(squares, Sum{}).x), LEAST_NORM);
        first_step = j;
    }

    DEVICE void add_dots(const Strip& s, int j, float (&dots)[4]) const {
        float share = 0;
        each_step_row(s, [&](int row) {
            share = fmaf(mixture(s, row, j), tail_shared(s).projections[row][s.own_column()], share);
        });
        add_share(s, dots, share);
    }

    // Whether column j, which has this sum of `squares` below its diagonal, must wait for `catch_up`. The whole team
    // gives the same answer, since each block has the same Y.
    DEVICE bool is_stale(const Strip& s, int j, float squares) const {
        const float term = mixture(s, s.own_column(), j) * norm;
        float terms = term * term;
#pragma unroll
        for (int gap = 1; gap < 32; gap *= 2)
            terms += __shfl_xor_sync(ALL_LANES, terms, gap);
        return j > first_step && terms > MOST_GROWTH * squares;
    }

    // Each later column gains its `weight` times column j.
    DEVICE void step(const Strip& s, int j, float weight) const {
        TailShared& shared = tail_shared(s);
        each_step_row(s, [&](int row) {
            if (s.own_column() <= j) return;
            shared.projections[row][s.own_column()] += weight * shared.projections[row][j];
            shared.y[s.own_column()][row] -= weight * mixture(s, row, j);
        });
    }
};
