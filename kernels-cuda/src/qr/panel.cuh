// Factors a panel of up to COLUMNS columns. A thread holds 32 entries of one column: every LANES-th row of a slice.
//
// For each reflector, the column's threads publish it in shared memory, all sum its products with their own, and all
// then reflect. A RESIDENT panel is one slice, which stays in registers throughout, and it can make its T.
// A taller one takes a launch for each `step`, as the barrier between blocks: that reflects by the sums of the
// launch before, and leaves those of the next column.
//
// If IN_WAVES, on AMD's GPUs, neighbouring lanes add up their sums in registers first. That spares most panels a
// barrier for each column.
#pragma once

#include "t_factor.cuh"

constexpr int LANES = THREADS / COLUMNS, VECTORS = 8, SLICE = 4 * VECTORS * LANES;
// The lanes whose sums are added up in registers, and the sums of each column that then go to shared memory.
constexpr int JOINED = IN_WAVES ? 4 : 1, PARTS = LANES / JOINED;
// Where there are more than so many, a first stage leaves this many.
constexpr int SHARES = PARTS < 8 ? PARTS : 8;

static_assert(PARTS % SHARES == 0 && COLUMNS <= 4 * LANES, "every diagonal entry is in a thread's first vector");

// A sum, and the same with the column times BOOST, which serves where the first has underflowed.
struct alignas(2 * sizeof(real)) Pair {
    real x, y;

    DEVICE void operator+=(Pair other) { x += other.x, y += other.y; }
};

struct PanelShared {
    // Each is [step % 2]. A lane whose squares would underflow publishes its part of the column times BOOST.
    Four x[2][VECTORS][LANES];
    real boosts[2][LANES], pivots[2][COLUMNS];
    Pair sums[LANES][COLUMNS + 4];
    TFactor<COLUMNS> t_factor;
};

static_assert(sizeof(PanelShared) == SHARED_BYTES, "the planner's size is out of date");

// A reflector as one column sees it. v is the published column times `inverse`, if that is `boosted`.
struct Reflector {
    real beta, tau, inverse, v_dot_c;
    bool boosted;
};

struct Panel {
    const Arguments& args;
    const Grid& grid = args.grid;
    PanelShared& shared = *reinterpret_cast<PanelShared*>(shared_memory());
    const Place at{grid, folded_block()};
    const int lane = threadIdx.x / 4 % LANES, column = threadIdx.x / (4 * LANES) * 4 + threadIdx.x % 4;
    Four c[VECTORS] = {};
    // This thread's first row in the panel, or anything that lies below the diagonal.
    int head = lane;

    // Calls visit(held, stored) on this thread's entries of the slice from row `start`.
    template <typename Visit>
    DEVICE void each_entry(i64 start, Visit visit) {
        const int rows = grid.top + column < grid.n ? int(min(at.end_row - start, i64(SLICE))) : 0;
        real* stored = &Matrix(args.h.get(), grid, at.matrix)(start + lane, grid.top + column);
#pragma unroll
        for (int i = 0; i < 4 * VECTORS; ++i, stored += LANES * grid.strides.row)
            if (lane + i * LANES < rows) visit(c[i / 4][i % 4], *stored);
    }

    DEVICE void load(i64 start) {
        each_entry(start, [](real& held, real& stored) { held = stored; });
    }
    DEVICE void store(i64 start) {
        each_entry(start, [](real& held, real& stored) { stored = held; });
    }

    DEVICE bool is_below(int i, int step) const { return i >= 4 || head + i * LANES > step; }

    DEVICE void publish(int step) {
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (head + i * LANES == step) shared.pivots[step % 2][column] = c[0][i];
        if (column == step) {
            Four squares = {};
#pragma unroll
            for (int i = 0; i < 4 * VECTORS; ++i)
                if (is_below(i, step)) squares[i % 4] = fused(c[i / 4][i % 4], c[i / 4][i % 4], squares[i % 4]);
            const bool tiny = squares[0] + squares[1] + squares[2] + squares[3] < TINY_SQUARES;
            if (tiny) {
#pragma unroll
                for (int i = 0; i < 4 * VECTORS; ++i)
                    if (is_below(i, step)) c[i / 4][i % 4] *= BOOST;
            }
            shared.boosts[step % 2][lane] = tiny ? 1 / BOOST : 1;
#pragma unroll
            for (int k = 0; k < VECTORS; ++k) {
                Four x;
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    x[e] = is_below(4 * k + e, step) ? c[k][e] : 0;
                shared.x[step % 2][k][lane] = x;
            }
        }
        __syncthreads();  // it is there, and every thread has left the step before
    }

    DEVICE Pair products(int step) const {
        Four sums = {};
#pragma unroll
        for (int k = 0; k < VECTORS; ++k) {
            const Four x = shared.x[step % 2][k][lane];
#pragma unroll
            for (int e = 0; e < 4; ++e)
                sums[e] = fused(x[e], c[k][e], sums[e]);
        }
        const real sum = (sums[0] + sums[1]) + (sums[2] + sums[3]), undo = shared.boosts[step % 2][lane];
        return {sum * undo * (column == step ? undo : 1), sum};
    }

    // Makes `total` ready, from each thread's `part`.
    DEVICE void add_up(Pair part) {
#if IN_WAVES
        part += rotated<4>(part);
        part += rotated<8>(part);
#endif
        const int own = lane / JOINED;
        if (lane % JOINED == 0) shared.sums[own][column] = part;
        __syncthreads();
        if (PARTS == SHARES) return;
        if (lane % JOINED == 0 && own < SHARES) {
#pragma unroll
            for (int other = SHARES; other < PARTS; other += SHARES)
                part += shared.sums[own + other][column];
            shared.sums[own][column] = part;
        }
        __syncthreads();
    }

    DEVICE Pair total(int of) const {
        Pair sum = shared.sums[0][of];
#pragma unroll
        for (int share = 1; share < SHARES; ++share)
            sum += shared.sums[share][of];
        return sum;
    }

    DEVICE Reflector decide(int step, real alpha, real pivot) const {
        const Pair dots = total(column), squares = total(step);
        const bool tiny = squares.x < TINY_SQUARES, boosted = tiny && absolute(alpha) < DOMINANT;
        Reflector made = {alpha, 0, 0, pivot, boosted};
        if (!tiny || squares.y != 0) {
            const real top = boosted ? alpha * BOOST : alpha,
                       norm = with_sign(root(fused(top, top, boosted ? squares.y : squares.x)), top);
            made.beta = boosted ? -norm * (1 / BOOST) : -norm;
            made.tau = (norm + top) / norm;
            made.inverse = 1 / (top + norm);
            made.v_dot_c = fused(boosted ? dots.y : dots.x, made.inverse, pivot);
        }
        if (at.chunk == 0 && lane == 0 && column == step)
            args.tau.get()[at.matrix * min(grid.m, grid.n) + grid.top + step] = made.tau;
        return made;
    }

    DEVICE void reflect(int step, const Reflector& by) {
        const real to_v = by.boosted ? by.inverse : by.inverse * shared.boosts[step % 2][lane],
                   weight = -by.tau * by.v_dot_c;
        if (column == step) {
#pragma unroll
            for (int i = 0; i < 4 * VECTORS; ++i) {
                real& entry = c[i / 4][i % 4];
                entry = is_below(i, step) ? entry * to_v : head + i * LANES == step ? by.beta : entry;
            }
        } else if (column > step) {
#pragma unroll
            for (int k = 0; k < VECTORS; ++k) {
                const Four x = shared.x[step % 2][k][lane];
#pragma unroll
                for (int e = 0; e < 4; ++e)
                    c[k][e] =
                        k == 0 && head + e * LANES == step ? c[k][e] + weight : fused(weight * to_v, x[e], c[k][e]);
            }
        }
    }

    DEVICE void factor_whole() {
        load(grid.top);
#pragma unroll 1
        for (int step = 0; step < int(args.reflectors); ++step) {
            publish(step);
            add_up(products(step));
            const Reflector made = decide(step, shared.pivots[step % 2][step], shared.pivots[step % 2][column]);
            if (lane == 0 && column <= step)
                shared.t_factor.entries[step][column] = column == step ? made.tau : made.v_dot_c;
            reflect(step, made);
        }
        store(grid.top);
        if (args.needs_t) shared.t_factor.make(args.reflectors, args.t.get() + at.matrix * WIDTH * WIDTH);
    }

    DEVICE Pair* passed(int step, i64 chunk) const {
        return reinterpret_cast<Pair*>(args.t.get()) +
               ((2 * at.matrix + step % 2) * (grid.chunks + 1) + chunk) * COLUMNS;
    }

    DEVICE void take_step() {
        const int step = args.step, last = step - 1;
        const bool has_next = step < args.reflectors;
        Reflector made = {};
        if (step > 0) {
            Pair part = {};
            for (i64 chunk = lane; chunk < grid.chunks; chunk += LANES)
                part += passed(last, chunk)[column];
            add_up(part);
            made = decide(last, passed(last, grid.chunks)[last].x, passed(last, grid.chunks)[column].x);
        }
        Pair part = {};
#pragma unroll 1
        for (i64 start = at.first_row; start < at.end_row; start += SLICE) {
            head = start == grid.top ? lane : SLICE;
#pragma unroll
            for (int k = 0; k < VECTORS; ++k)
                c[k] = {};
            if (column >= last) load(start);
            if (step > 0) {
                publish(last);
                reflect(last, made);
                if (column >= last) store(start);
            }
            if (has_next) {
                publish(step);
                part += products(step);
            }
            __syncthreads();  // what was published has been read
        }
        if (!has_next) return;
        add_up(part);
        if (lane == 0) passed(step, at.chunk)[column] = total(column);
        if (lane == 0 && at.chunk == 0) passed(step, grid.chunks)[column].x = shared.pivots[step % 2][column];
    }
};

DEVICE void factor_panel(const Arguments& args) {
    if (folded_block() >= args.grid.blocks) return;
    Panel panel{args};
    if (RESIDENT)
        panel.factor_whole();
    else
        panel.take_step();
}
