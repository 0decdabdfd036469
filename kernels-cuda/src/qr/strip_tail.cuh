// The *tail* of a strip that is too tall for the device's registers: the rows below those that its team holds.
//
// They stay in global memory, and each warp passes over its own tiles of them whenever the held rows take part in a
// product. Each product is three in TF32, which has f32's range, so no row of a tail counts as graded. Its V is read
// from H.
//
// Preconditions: the kernel is TAILED, the order is left-looking, and the held rows are no fewer than the columns.
#pragma once

#include "strip_columns.cuh"

// It lies after `StripShared`.
struct TailShared {
    float rooms[WARPS][16 * WIDTH];  // where each warp parks a tile
    float y[WIDTH][WIDTH + 4];       // [column][reflector]: what V is to be multiplied by, and taken from the tail
    // For strip_tail_steps.cuh: the block's part of V^T C, by [reflector][column].
    float projections[WIDTH][WIDTH];
    ColumnsPlace a, h;
    int strip;
};

static_assert(!TAILED || (TEAMED && HALVES == 2 && sizeof(TailShared) <= TAIL_SHARED_BYTES));

DEVICE TailShared& tail_shared(const Strip& s) { return *reinterpret_cast<TailShared*>(&s.shared + 1); }

using Tile = float[4][4];
// A warp's share of a product with the strip, as `Strip::post` takes it: [16 columns][8 reflectors].
using Projections = float[2][4][4];

// A pass over the tail, a tile at a time.
struct TailPass {
    Strip& s;
    TailShared& shared = tail_shared(s);
    float* const room = shared.rooms[s.warp];

    DEVICE explicit TailPass(Strip& s) : s(s) { s.start_afresh(); }

    // These are made anew for each tile, or the compiler would keep every address within one.
    DEVICE Columns c() const { return {s.tail.is_in_h ? shared.h : shared.a}; }
    DEVICE Columns v(int block) const {
        Columns v = {shared.h};
        v.strip -= WIDTH * (shared.strip - block) * v.column_stride;
        v.columns = WIDTH;
        return v;
    }

    // Calls work(first row) on each of this warp's tiles.
    template <typename Work>
    DEVICE void each_tile(Work work) const {
#pragma unroll 1
        for (int row = 16 * s.turn(0); row < shared.h.rows; row += 16 * WARPS * s.cluster_blocks)
            work(row);
    }

    // Starts to read a tile, and asks L2 for a later one.
    DEVICE void start_load(const Columns& from, Tile& tile, int row) const {
        constexpr int TURNS_AHEAD = 2;
        from.load(tile, row);
        from.prefetch(row + TURNS_AHEAD * 16 * WARPS * s.cluster_blocks);
    }

    DEVICE void load_v(int block, Tile& tile, int row) const {
        const Columns from = v(block);
        start_load(from, tile, row);
        from.arrange(tile, room);
    }

    // Loads a tile of the strip, and does something `meanwhile`.
    template <typename Meanwhile>
    DEVICE void load(Tile& tile, int row, Meanwhile meanwhile) const {
        const Columns from = c();
        start_load(from, tile, row);
        meanwhile();
        from.arrange(tile, room);
#pragma unroll
        for (int q = 0; q < 4 && !s.tail.is_scaled; ++q) {
            const int by = __shfl_sync(ALL_LANES, s.tail.exponent, 4 * s.g + q);
#pragma unroll
            for (float& entry : tile[q])
                entry = scale_by(entry, by);
        }
    }

    DEVICE void load(Tile& tile, int row) const {
        load(tile, row, [] {});
    }

    DEVICE void store(Tile& tile, int row) const {
        Columns{shared.h}.store(tile, row, room);
        __syncwarp();  // the room is free again
    }

    // Says that every tile has been stored.
    DEVICE void end_storing() const { s.tail = {s.tail.largest, 0, true, true}; }

    // w += V^T C.
    DEVICE static void project(Projections& w, const Tile& v, const Tile& c) {
        u32 c_high[2][2][4], c_low[2][2][4];  // [16 columns][pair of rows]
#pragma unroll
        for (int at = 0; at < 16; ++at) {
            const int q = at / 4, e = at % 4, place = q % 2 + e % 2 * 2;
            split_tf32(c[q][e], c_high[q / 2][e / 2][place], c_low[q / 2][e / 2][place]);
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            u32 v_high[2][2], v_low[2][2];
#pragma unroll
            for (int e = 0; e < 4; ++e)
                split_tf32(v[n][e], v_high[e / 2][e % 2], v_low[e / 2][e % 2]);
#pragma unroll
            for (int half = 0; half < 2; ++half)
                add_split_tf32(w[half][n], c_high[half], c_low[half], v_high, v_low);
        }
    }

    // C -= V Y. The product's column g is row 2g + p of V, which leaves its sums in the rows of `c`.
    DEVICE void subtract(Tile& c, const Tile& v) const {
        park(v, room);
        __syncwarp();
        float d[2][2][4] = {};  // [16 columns][p]
#pragma unroll 1
        for (int first = 0; first < WIDTH; first += 16) {
            u32 v_high[2][2][2], v_low[2][2][2];  // [p][8 reflectors]
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                const float2 rows = reinterpret_cast<const float2*>(room)[8 * (first + s.t + 4 * i) + s.g];
                split_tf32(rows.x, v_high[0][i / 2][i % 2], v_low[0][i / 2][i % 2]);
                split_tf32(rows.y, v_high[1][i / 2][i % 2], v_low[1][i / 2][i % 2]);
            }
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                u32 y_high[2][4], y_low[2][4];
#pragma unroll
                for (int at = 0; at < 8; ++at)
                    split_tf32(shared.y[16 * half + s.g + at % 2 * 8][first + s.t + at / 2 * 4], y_high[at / 4][at % 4],
                               y_low[at / 4][at % 4]);
#pragma unroll
                for (int p = 0; p < 2; ++p)
                    add_split_tf32(d[half][p], y_high, y_low, v_high[p], v_low[p]);
            }
        }
        __syncwarp();  // the room is free again
#pragma unroll
        for (int at = 0; at < 16; ++at)
            c[at / 4][at % 4] -= d[at / 8][at % 2][at / 4 % 2 * 2 + at % 4 / 2];
    }
};

// The largest entries that a thread has seen of its four columns.
struct Peaks {
    float of_column[4] = {};

    DEVICE void see(const Tile& tile) {
#pragma unroll
        for (int at = 0; at < 16; ++at)
            of_column[at / 4] = fmaxf(of_column[at / 4], fabsf(tile[at / 4][at % 4]));
    }
};

// Tells the block where the tail of its `strip` lies, and finds the largest entries for `scale_columns`.
DEVICE void open_tail(Strip& s, const ColumnsPlace& a, const ColumnsPlace& h, int strip) {
    TailShared& shared = tail_shared(s);
    if (threadIdx.x == 0) shared.a = a, shared.h = h, shared.strip = strip;
    __syncthreads();
    const TailPass pass{s};
    Peaks peaks;
    pass.each_tile([&](int row) {
        Tile c;
        pass.load(c, row);
        peaks.see(c);
    });
    s.tail.largest = s.over_warp(peaks.of_column, Largest{});
}

// This warp's share of V^T C, for the V of `block`.
DEVICE void project_tail(Strip& s, int block, Projections& w) {
    const TailPass pass{s};
    pass.each_tile([&](int row) {
        Tile v, c;
        pass.load(c, row, [&] { pass.load_v(block, v, row); });
        pass.project(w, v, c);
    });
}

// Adds `w` times `scale` to what this warp has posted for its held rows.
DEVICE void post_more(Strip& s, const Projections& w, float scale) {
#pragma unroll
    for (int at = 0; at < 16; ++at) {
        const int q = at / 4, n = at % 4;
        float2& posted = s.shared.projections[q][s.warp][n][s.lane];
        posted.x = fmaf(w[q / 2][n][q % 2 * 2], scale, posted.x);
        posted.y = fmaf(w[q / 2][n][q % 2 * 2 + 1], scale, posted.y);
    }
}

DEVICE void post_tail_projections(Strip& s, int block) {
    Projections w = {};
    project_tail(s, block, w);
    post_more(s, w, FACTOR_SCALE);
}

// The same for the Gram matrix of a strip that was staged with this `scale`.
DEVICE void post_tail_gram(Strip& s, float scale) {
    const TailPass pass{s};
    Projections w = {};
    pass.each_tile([&](int row) {
        Tile c;
        pass.load(c, row);
        pass.project(w, c, c);
    });
    post_more(s, w, scale * scale);
}

// Gives the tail the held rows' Y, times `scale`.
DEVICE void pass_y_to_tail(Strip& s, float scale) {
    for (int at = s.warp; at < 16; at += WARPS) {
        const int q = at / 4, n = at % 4;
        auto part = [&](int low) { return unpack_f16(reinterpret_cast<u32*>(s.shared.y[q][low])[32 * n + s.lane]); };
        const float2 high = part(0), low = part(1);
        float* to = &tail_shared(s).y[8 * q + s.g][8 * n + 2 * s.t];
        to[0] = (high.x + low.x) * scale;
        to[1] = (high.y + low.y) * scale;
    }
    __syncthreads();
}

// C -= V Y, for the V of `block`.
DEVICE void subtract_from_tail(Strip& s, int block) {
    const TailPass pass{s};
    Peaks peaks;
    pass.each_tile([&](int row) {
        Tile v, c;
        pass.load(c, row, [&] { pass.load_v(block, v, row); });
        pass.subtract(c, v);
        peaks.see(c);
        pass.store(c, row);
    });
    s.tail.largest = s.over_warp(peaks.of_column, Largest{});
    pass.end_storing();
}

// Multiplies the tail by the mixture I - Y, and then each column by the `factor` of the lane that speaks for it.
// Calls see(tile) on the result.
template <typename See>
DEVICE void mix_tail(Strip& s, float factor, See see) {
    const TailPass pass{s};
    pass.each_tile([&](int row) {
        Tile c;
        pass.load(c, row);
        pass.subtract(c, c);
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float by = s.of_column(factor, q);
#pragma unroll
            for (float& entry : c[q])
                entry *= by;
        }
        see(c);
        pass.store(c, row);
    });
    pass.end_storing();
}
