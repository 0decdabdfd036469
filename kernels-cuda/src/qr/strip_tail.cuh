// The *tail* of a strip that is too tall for the device's registers: the rows below those that its team holds.
//
// They rest in scratch, strip after strip and tile after tile, each tile as `park` would leave it but for the columns
// that the matrix lacks. Each warp passes over its own tiles whenever the held rows take part in a product. Each
// product is three in TF32, which has f32's range, so no row of a tail counts as graded. A finished tail stays as its
// V.
//
// Preconditions: the kernel is TAILED, the order is left-looking, and the held rows are no fewer than the columns.
#pragma once

#include "strip_columns.cuh"

// It lies after `StripShared`.
struct TailShared {
    Tail of_thread[32 * WARPS];  // first, where `Strip::tail` finds it
    // What V is to be multiplied by, and taken from the tail. It is [column][reflector], and then the same split as the
    // tensor cores take it: [16 columns][8 reflectors][high, low][lane].
    float y[WIDTH][WIDTH + 1];
    uint4 split_y[2][4][2][32];
    // For strip_tail_steps.cuh: the block's part of V^T C, by [reflector][column].
    float projections[WIDTH][WIDTH];
    // The first strip's tail. It is no `Region`, since NVRTC 13.0 never finishes with one that comes from here.
    float* first;
    int tiles, strip, columns;
};

static_assert(!TAILED || (TEAMED && HALVES == 2 && sizeof(TailShared) <= TAIL_SHARED_BYTES));

DEVICE TailShared& tail_shared(const Strip& s) { return *reinterpret_cast<TailShared*>(&s.shared + 1); }

// A warp's share of a product with the strip, as `Strip::post` takes it: [16 columns][8 reflectors].
using Projections = float[2][4][4];

// As in `Strip::c`.
struct Tile {
    float entries[4][4];
};

// A tile of V for the product V Y: rows 2g and 2g + 1 of reflector t + 4i.
struct TurnedTile {
    float2 rows[8];
};

// The tail of one strip.
struct TailTiles {
    float* first;
    int columns, lane;

    DEVICE float* address(int tile) const { return first + i64(tile) * (16 * columns); }

    DEVICE Tile load(int tile) const {
        Tile loaded;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float4* from = reinterpret_cast<const float4*>(address(tile)) + 32 * q + lane;
            const float4 four = 8 * q + lane / 4 < columns ? *from : make_float4(0, 0, 0, 0);
            float* to = loaded.entries[q];
            to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
        }
        return loaded;
    }

    DEVICE TurnedTile load_turned(int tile) const {
        TurnedTile loaded;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const float2* from = reinterpret_cast<const float2*>(address(tile)) + 8 * (lane % 4 + 4 * i) + lane / 4;
            loaded.rows[i] = lane % 4 + 4 * i < columns ? *from : make_float2(0, 0);
        }
        return loaded;
    }

    DEVICE void store(int tile, const Tile& stored) const {
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float* from = stored.entries[q];
            float4* to = reinterpret_cast<float4*>(address(tile)) + 32 * q + lane;
            if (8 * q + lane / 4 < columns) *to = make_float4(from[0], from[1], from[2], from[3]);
        }
    }

    DEVICE void prefetch(int tile) const {
        if (lane < columns) prefetch_l2(address(tile) + 16 * lane);
    }
};

template <typename First, typename Second>
struct Both {
    First c;
    Second v;
};

// A pass over the tail, a tile at a time.
struct TailPass {
    Strip& s;
    TailShared& shared = tail_shared(s);
    const int tiles = shared.tiles, turn_tiles = WARPS * s.cluster_blocks;
    const bool is_scaled = !__any_sync(ALL_LANES, s.tail().exponent != 0);

    DEVICE explicit TailPass(Strip& s) : s(s) { s.start_afresh(); }

    DEVICE TailTiles of_strip(int strip, int columns = WIDTH) const {
        return {shared.first + i64(strip) * tiles * (16 * WIDTH), columns, s.lane};
    }
    DEVICE TailTiles own() const { return of_strip(shared.strip, shared.columns); }

    // Calls work(tile, load(tile)) on each of this warp's tiles, with the loads one turn ahead. Later ones of
    // `streamed` are asked of L2.
    template <typename Streamed, typename Load, typename Work>
    DEVICE void each_tile(const Streamed& streamed, Load load, Work work) const {
        constexpr int TURNS_AHEAD = 3;
        if (s.turn(0) >= tiles) return;
        auto coming = load(s.turn(0));
#pragma unroll 1
        for (int tile = s.turn(0); tile < tiles; tile += turn_tiles) {
            auto loaded = coming;
            if (tile + turn_tiles < tiles) coming = load(tile + turn_tiles);
            if (tile + TURNS_AHEAD * turn_tiles < tiles) streamed.prefetch(tile + TURNS_AHEAD * turn_tiles);
            work(tile, loaded);
        }
        __syncwarp();  // a later pass may read what other lanes have stored
    }

    // Multiplies each column by the `factor` of the lane that speaks for it.
    DEVICE void multiply(Tile& tile, float factor) const {
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            const float by = s.of_column(factor, q);
#pragma unroll
            for (float& entry : tile.entries[q])
                entry *= by;
        }
    }

    // Gives a loaded tile of the strip the scale that its held rows have.
    DEVICE void rescale(Tile& tile) const {
        if (is_scaled) return;
        multiply(tile, power_of_two(s.tail().exponent / 2));
        multiply(tile, power_of_two(s.tail().exponent - s.tail().exponent / 2));
    }

    // Says that every tile has been stored with that scale.
    DEVICE void end_storing() const { s.tail().exponent = 0; }

    // w += V^T C.
    DEVICE static void project(Projections& w, const Tile& v, const Tile& c) {
        u32 c_high[2][2][4], c_low[2][2][4];  // [16 columns][pair of rows]
#pragma unroll
        for (int at = 0; at < 16; ++at) {
            const int q = at / 4, e = at % 4, place = q % 2 + e % 2 * 2;
            split_tf32(c.entries[q][e], c_high[q / 2][e / 2][place], c_low[q / 2][e / 2][place]);
        }
#pragma unroll
        for (int n = 0; n < 4; ++n) {
            u32 v_high[2][2], v_low[2][2];
#pragma unroll
            for (int e = 0; e < 4; ++e)
                split_tf32(v.entries[n][e], v_high[e / 2][e % 2], v_low[e / 2][e % 2]);
#pragma unroll
            for (int half = 0; half < 2; ++half)
                add_split_tf32(w[half][n], c_high[half], c_low[half], v_high, v_low);
        }
    }

    // C -= V Y. The product's column g is row 2g + p of V, which leaves its sums in the rows of `c`.
    DEVICE void subtract(Tile& c, const TurnedTile& v) const {
        float d[2][2][4] = {};  // [16 columns][p]
        __syncwarp();           // or the compiler would keep all of Y in registers
#pragma unroll
        for (int k = 0; k < 2; ++k) {
            u32 v_high[2][2][2], v_low[2][2][2];  // [p][8 reflectors]
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                split_tf32(v.rows[4 * k + i].x, v_high[0][i / 2][i % 2], v_low[0][i / 2][i % 2]);
                split_tf32(v.rows[4 * k + i].y, v_high[1][i / 2][i % 2], v_low[1][i / 2][i % 2]);
            }
#pragma unroll
            for (int half = 0; half < 2; ++half) {
                u32 y[2][2][4];  // [high, low][8 reflectors]
#pragma unroll
                for (int at = 0; at < 4; ++at) {
                    const uint4 four = shared.split_y[half][2 * k + at % 2][at / 2][s.lane];
                    u32* to = y[at / 2][at % 2];
                    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
                }
#pragma unroll
                for (int p = 0; p < 2; ++p)
                    add_split_tf32(d[half][p], y[0], y[1], v_high[p], v_low[p]);
            }
        }
#pragma unroll
        for (int at = 0; at < 16; ++at)
            c.entries[at / 4][at % 4] -= d[at / 8][at % 2][at / 4 % 2 * 2 + at % 4 / 2];
    }

    // The same rows as an operand of that product. They change hands in `room`.
    DEVICE TurnedTile turned(const Tile& tile, float* room) const {
        park(tile.entries, room);
        __syncwarp();
        const TurnedTile rows = TailTiles{room, WIDTH, s.lane}.load_turned(0);
        __syncwarp();  // the room is free again
        return rows;
    }
};

// The largest entries that a thread has seen of its four columns.
struct Peaks {
    float of_column[4] = {};

    DEVICE void see(const Tile& tile) {
#pragma unroll
        for (int at = 0; at < 16; ++at)
            of_column[at / 4] = fmaxf(of_column[at / 4], fabsf(tile.entries[at / 4][at % 4]));
    }
};

// Where a warp may park a tile of the tail, outside an update. The top of `projections` is in use only within one.
DEVICE float* tail_room(const Strip& s, int warp) {
    return reinterpret_cast<float*>(s.shared.projections[2]) + 16 * WIDTH * warp;
}

// Copies the tail of a `strip` from `a` to its place among the matrix's `tails`, and finds its largest entries.
DEVICE void open_tail(Strip& s, const Columns& a, float* tails, int strip) {
    TailShared& shared = tail_shared(s);
    if (threadIdx.x == 0)
        shared.first = tails, shared.tiles = (a.rows + 15) / 16, shared.strip = strip, shared.columns = a.columns;
    s.tail().exponent = 0;
    __syncthreads();
    const TailPass pass{s};
    const TailTiles own = pass.own();
    Peaks peaks;
    auto load = [&](int tile) {
        Tile c;
        Columns{ColumnsPlace(a)}.load(c.entries, 16 * tile);
        return c;
    };
    pass.each_tile(a, load, [&](int tile, Tile& c) {
        a.arrange(c.entries, tail_room(s, s.warp));
        peaks.see(c);
        own.store(tile, c);
    });
    s.tail().largest = s.over_warp(peaks.of_column, Largest{});
}

// This warp's share of V^T C, for the V of `block`.
DEVICE void project_tail(Strip& s, int block, Projections& w) {
    const TailPass pass{s};
    const TailTiles own = pass.own(), reflectors = pass.of_strip(block);
    auto load = [&](int tile) { return Both<Tile, Tile>{own.load(tile), reflectors.load(tile)}; };
    pass.each_tile(reflectors, load, [&](int, Both<Tile, Tile>& both) {
        pass.rescale(both.c);
        pass.project(w, both.v, both.c);
    });
}

// The same of C^T C.
DEVICE void add_tail_gram(Strip& s, Projections& w) {
    const TailPass pass{s};
    const TailTiles own = pass.own();
    pass.each_tile(
        own, [&](int tile) { return own.load(tile); },
        [&](int, Tile& c) {
            pass.rescale(c);
            pass.project(w, c, c);
        });
}

// Posts `w` times `scale`. The held rows then add theirs.
DEVICE void post_scaled(Strip& s, Projections& w, float scale, bool adds = false) {
#pragma unroll
    for (int at = 0; at < 32; ++at)
        w[at / 16][at / 4 % 4][at % 4] *= scale;
    s.post<0>(w, adds);
}

DEVICE void post_tail_projections(Strip& s, int block) {
    Projections w = {};
    project_tail(s, block, w);
    post_scaled(s, w, FACTOR_SCALE);
}

// The same for the Gram matrix of a strip that is staged with this `scale`.
DEVICE void post_tail_gram(Strip& s, float scale) {
    Projections w = {};
    add_tail_gram(s, w);
    post_scaled(s, w, scale * scale);
}

// Fills `split_y` from y(column, reflector), which must be whole.
template <typename Y>
DEVICE void split_tail_y(Strip& s, Y y) {
    static_assert(!TAILED || WARPS == 8, "a warp has 16 columns of 8 reflectors");
    const int half = s.warp / 4, k = s.warp % 4;
    uint4 high, low;
#pragma unroll
    for (int i = 0; i < 4; ++i)
        split_tf32(y(16 * half + s.g + i % 2 * 8, 8 * k + s.t + i / 2 * 4), (&high.x)[i], (&low.x)[i]);
    tail_shared(s).split_y[half][k][0][s.lane] = high;
    tail_shared(s).split_y[half][k][1][s.lane] = low;
    __syncthreads();
}

// Gives the tail the held rows' Y, times `scale`.
DEVICE void pass_y_to_tail(Strip& s, float scale) {
    split_tail_y(s, [&](int column, int reflector) {
        auto part = [&](int low) {
            const u32* pairs = &s.shared.y[column / 8][low][reflector / 8 * 8 + column % 8].x;
            const float2 pair = unpack_f16(pairs[reflector % 8 / 2]);
            return reflector % 2 ? pair.y : pair.x;
        };
        return (part(0) + part(1)) * scale;
    });
}

// One pass that takes C -= V Y, for the V of `block`. If another block `follows`, it also posts that one's V^T C.
struct TailUpdate {
    int block;
    bool follows;
    Both<Tile, TurnedTile> coming = {};

    DEVICE void load(const TailPass& pass, int tile) {
        if (tile < pass.tiles) coming = {pass.own().load(tile), pass.of_strip(block).load_turned(tile)};
    }

    // Starts the first loads, which need not wait for Y.
    DEVICE void begin(Strip& s) {
        const TailPass pass{s};
        load(pass, s.turn(0));
    }

    DEVICE void finish(Strip& s) {
        const TailPass pass{s};
        const TailTiles own = pass.own(), next = pass.of_strip(block + 1, follows ? WIDTH : 0);
        // There are no registers for a running sum.
        if (follows) s.post<0>(Projections{});
        Peaks peaks;
#pragma unroll 1
        for (int tile = s.turn(0); tile < pass.tiles; tile += pass.turn_tiles) {
            const Tile v = next.load(tile);
            Tile c = coming.c;
            pass.rescale(c);
            pass.subtract(c, coming.v);
            own.store(tile, c);
            load(pass, tile + pass.turn_tiles);
            if (follows) {
                Projections w = {};
                pass.project(w, v, c);
                post_scaled(s, w, FACTOR_SCALE, true);
            } else {
                peaks.see(c);
            }
        }
        __syncwarp();  // a later pass may read what other lanes have stored
        if (!follows) s.tail().largest = s.over_warp(peaks.of_column, Largest{});
        pass.end_storing();
    }
};

// Multiplies the tail by the mixture I - Y, and then each column by its `factor`. Calls take(tile, entries) on the
// result.
template <typename Take>
DEVICE void mix_tail(const TailPass& pass, float factor, Take take) {
    const TailTiles own = pass.own();
    pass.each_tile(
        own, [&](int tile) { return own.load(tile); },
        [&](int tile, Tile& c) {
            pass.rescale(c);
            pass.subtract(c, pass.turned(c, tail_room(pass.s, pass.s.warp)));
            pass.multiply(c, factor);
            take(tile, c);
        });
    pass.end_storing();
}

// Turns the tail into V, by each column's `inverse`, and stores that in `h`. It also keeps it, if later strips
// `need_it`.
DEVICE void finish_tail(Strip& s, const ColumnsPlace& h, float inverse, bool need_it) {
    const TailPass pass{s};
    mix_tail(pass, inverse, [&](int tile, Tile& v) {
        if (need_it) pass.own().store(tile, v);
        Columns{h}.store(v.entries, 16 * tile, tail_room(s, s.warp));
        __syncwarp();  // the room is free again
    });
}
