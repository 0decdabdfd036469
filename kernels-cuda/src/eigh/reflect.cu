// One reflector of a panel of the reduction to tridiagonal form (Dongarra, Hammarling and Sorensen, 1989).
//
// The reduced matrix is B = A - V W^T - W V^T, where V and W have the panel's earlier reflectors. This one's v is
// e + scale x, where e is the pivot's unit vector, so that symv.cu can multiply by x before its norm is known:
//
//     u = B e,   g = B x,   B v = u + scale g,   v^T B v = u[pivot] + 2 scale g[pivot] + scale^2 x^T B x,
//     w = tau B v - (tau^2 / 2) (v^T B v) v,     and the next column is u - w[pivot] v - w.
//
// A block has TILE rows, and LANES threads for each. It works out the pivot's row for itself, so none waits for
// another. Pivot 0 has no x: its reflector is the identity, and it only starts the first column.

#include "arguments/reflect.cuh"
#include "exchange.cuh"

constexpr int LANES = 4, THREADS = LANES * TILE, EACH = PANEL / LANES;
// The loads that a thread has in flight for a sum.
constexpr int IN_FLIGHT = 8;
// What a block sums over the whole matrix, as the entries of a `Four`.
enum Total { X_SQUARES, PIVOT_U, PIVOT_G, FORM };

static_assert(2 * PANEL == TILE, "a thread stands for a row, or else for a column of V and W");

struct ReflectShared {
    Four total_parts[THREADS];
    Four totals[TILE / 4];
    real dot_parts[LANES][TILE];
    real u_parts[LANES][TILE], g_parts[LANES][TILE];
    // The pivot's row of V and W, and the products of their columns with x.
    real pivot_row[TILE], dots[TILE];
    real next_x[TILE];
};

static_assert(sizeof(ReflectShared) == SHARED_BYTES, "the planner's size is out of date");

DEVICE real over_lanes(const real (&parts)[LANES][TILE], int at) {
    return (parts[0][at] + parts[1][at]) + (parts[2][at] + parts[3][at]);
}

// Writes the `record` of a block's rows of the `panel`, whose V and W have `count` columns. The whole block must call
// this.
DEVICE void write_record(ReflectShared& shared, const real* panel, int rows, int count, real* record) {
    const int thread = threadIdx.x, column = thread / LANES, lane = thread % LANES;
    Four dot = {}, squares = {};
#pragma unroll
    for (int at = 0; at < TILE; at += 4 * LANES) {
        const Four x = four_at(shared.next_x + at + 4 * lane);
        if (column % PANEL < count) dot.add_products(four_at(panel + column * rows + at + 4 * lane), x);
        squares.add_products(x, x);
    }
    shared.dot_parts[lane][column] = dot.sum();
    if (column == 0) shared.totals[0][lane] = squares.sum();
    __syncthreads();
    if (thread <= SQUARES)
        record[thread] = thread < SQUARES ? over_lanes(shared.dot_parts, thread) : shared.totals[0].sum();
}

extern "C" __global__ void __launch_bounds__(THREADS) eigh_reflect(const __grid_constant__ Arguments args) {
    const int n = args.n, pivot = args.pivot, done = pivot % PANEL, first_block = pivot / TILE;
    const u32 side = args.layout.blocks - first_block;
    if (folded_block() >= args.batch * side) return;
    const i64 matrix = u32(folded_block()) / side;
    const int block = first_block + u32(folded_block()) % side;
    const int thread = threadIdx.x, own = thread % TILE, lane = thread / TILE, row = block * TILE + own;
    const Exchange exchange(args.exchange.get(), args.layout, matrix);
    const int rows = exchange.rows();
    real* const panel = args.panel.get() + matrix * rows * 3 * PANEL;
    real* const stored = args.work.get() + place_of(args.work_strides, matrix, 0, pivot);
    ReflectShared& shared = *reinterpret_cast<ReflectShared*>(shared_memory());
    const bool is_active = row >= pivot && row < n;

    grid_dependency_wait();
    launch_dependents();
    // All that is read comes first, so that the loads overlap.
    real v_row[EACH], w_row[EACH];
#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int k = lane + LANES * i;
        v_row[i] = k < done ? panel[k * rows + row] : 0;
        w_row[i] = k < done ? panel[(PANEL + k) * rows + row] : 0;
    }
    const real of_pivot = lane == 0 && own % PANEL < done ? panel[own * rows + pivot] : 0;
    const real alpha = pivot > 0 ? exchange.column(pivot)[pivot] : 0;
    const real x = pivot > 0 ? exchange.column(pivot)[row] : 0;
    real u = lane == 0 && is_active ? stored[row] : 0, g = 0, dot = 0;
    Four totals = {};
    totals[PIVOT_U] = thread == 0 ? stored[pivot] : 0;
    const int end_block = pivot > 0 ? exchange.blocks() : 0, tiles = pivot > 0 ? side * (side + 1) / 2 : 0;
    const real* const records = exchange.records(pivot);
    for (int first = first_block + lane; first < end_block; first += LANES * IN_FLIGHT) {
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i) {
            const int other = first + LANES * i;
            g += other < end_block ? exchange.products(other)[row] : 0;
            dot += other < end_block && own % PANEL < done ? records[other * RECORD + own] : 0;
        }
    }
    for (int other = first_block + thread; other < end_block; other += THREADS) {
        totals[X_SQUARES] += records[other * RECORD + SQUARES];
        totals[PIVOT_G] += exchange.products(other)[pivot];
    }
    for (int first = thread; first < tiles; first += THREADS * IN_FLIGHT) {
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; ++i)
            totals[FORM] += first + THREADS * i < tiles ? exchange.forms()[first + THREADS * i] : 0;
    }
    shared.dot_parts[lane][own] = dot;
    if (lane == 0) shared.pivot_row[own] = of_pivot;
    __syncthreads();

    if (lane == 0) {
        const int partner = own ^ PANEL;  // the same reflector's column of the other of V and W
        const real own_dot = over_lanes(shared.dot_parts, own), partners_dot = over_lanes(shared.dot_parts, partner);
        shared.dots[own] = own_dot;
        totals[PIVOT_U] -= of_pivot * shared.pivot_row[partner];
        totals[PIVOT_G] -= of_pivot * partners_dot;
        totals[FORM] -= own_dot * partners_dot;
    }
    shared.total_parts[thread] = totals;
    __syncthreads();

#pragma unroll
    for (int i = 0; i < EACH; ++i) {
        const int k = lane + LANES * i;
        u -= fused(v_row[i], shared.pivot_row[PANEL + k], w_row[i] * shared.pivot_row[k]);
        g -= fused(v_row[i], shared.dots[PANEL + k], w_row[i] * shared.dots[k]);
    }
    shared.u_parts[lane][own] = u;
    shared.g_parts[lane][own] = g;
    if (lane == 0) {
        Four parts = {};
#pragma unroll
        for (int i = 0; i < THREADS / (TILE / 4); ++i)
            parts[i % 4] += shared.total_parts[own / 4 + TILE / 4 * i][own % 4];
        shared.totals[own / 4][own % 4] = parts.sum();
    }
    __syncthreads();

    if (lane == 0) {
        totals = {};
#pragma unroll
        for (int i = 0; i < TILE / 4; ++i)
            totals.add(shared.totals[i]);
        const Reflector reflector(alpha, totals[X_SQUARES]);
        const real tau = reflector.tau, scale = reflector.scale;
        const real at_pivot = fused(scale, totals[PIVOT_G], totals[PIVOT_U]);
        const real along_v = tau / 2 * fused(scale, fused(scale, totals[FORM], totals[PIVOT_G]), at_pivot);
        const real w_pivot = tau * (at_pivot - along_v);
        u = over_lanes(shared.u_parts, own);
        const real product = fused(scale, over_lanes(shared.g_parts, own), u);
        const real v = row == pivot ? 1 : is_active ? scale * x : 0;
        const real w = row == pivot ? w_pivot : is_active ? tau * fused(-along_v, v, product) : 0;
        const real next = is_active ? fused(-w_pivot, v, u) - w : 0;
        // V comes again after W, so that [V W] and [W V] are each one matrix.
        panel[done * rows + row] = v;
        panel[(PANEL + done) * rows + row] = w;
        panel[(2 * PANEL + done) * rows + row] = v;
        exchange.column(pivot + 1)[row] = next;
        shared.next_x[own] = row > pivot + 1 ? next : 0;
        if (is_active && row > pivot) stored[row] = v;
        if (row == pivot) {
            real* const diagonal = args.tridiagonal.get() + matrix * 2 * n;
            diagonal[pivot] = next;
            diagonal[n + pivot] = reflector.beta;
            args.tau.get()[matrix * n + pivot] = tau;
        }
    }
    __syncthreads();  // the new columns of the panel can be read too
    write_record(shared, panel + block * TILE, rows, done + 1, exchange.records(pivot + 1) + block * RECORD);
}
