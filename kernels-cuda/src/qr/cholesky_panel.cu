// Finds the next 32 pivots of cholesky.cuh's search, and their columns of L. A block has one matrix.
//
// A step reads the pivot's column of G, and takes from it what the panel's earlier steps have. That takes one barrier.

#include "arguments/cholesky_panel.cuh"
#include "cholesky.cuh"

constexpr int MOST_WARPS = 32;
// In place of the squares of a column that has been a pivot.
constexpr double TAKEN = -1;

struct Longest {
    double squares = TAKEN;
    int place = 0;

    DEVICE void consider(double other, int other_place) {
        if (other > squares || (other == squares && other_place < place)) *this = {other, other_place};
    }

    // Leaves each lane with the first of the warp's longest.
    DEVICE void across_warp() {
        // Squares order as their bits do, and TAKEN is below them all.
        const i64 bits = __double_as_longlong(squares);
        const int high = __reduce_max_sync(~0u, int(bits >> 32));
        const u32 low = __reduce_max_sync(~0u, int(bits >> 32) == high ? u32(bits) : 0u);
        const i64 most = u64(high) << 32 | low;
        *this = {__longlong_as_double(most), int(__reduce_min_sync(~0u, bits == most ? u32(place) : ~0u))};
    }
};

struct PanelShared {
    Longest of_warps[2][MOST_WARPS];  // for each step % 2
    int pivots[PANEL];                // their places
};

extern "C" __global__ void __launch_bounds__(32 * MOST_WARPS) qr_cholesky_panel(const Arguments args) {
    grid_dependency_wait();
    if (folded_block() >= args.batch) return;
    PanelShared& shared = *reinterpret_cast<PanelShared*>(shared_memory());
    const Cholesky c(args, folded_block());
    const int taken = args.taken, places = c.n - taken, steps = min(i64(PANEL), args.rows - taken),
              paired = args.paired;
    const int lane = threadIdx.x % 32;
    const int* const live = c.live(taken);
    int* const permutation = args.permutation.get() + folded_block() * (c.n >> paired);

    Longest own;
    for (int place = threadIdx.x; place < places; place += blockDim.x)
        own.consider(c.left[live[place]], place);
    for (int step = 0; step < steps; ++step) {
        own.across_warp();
        if (lane == 0) shared.of_warps[step % 2][threadIdx.x / 32] = own;
        __syncthreads();  // this also shows the last step's column of L to all
        Longest pivot = 32 * lane < blockDim.x ? shared.of_warps[step % 2][lane] : Longest{};
        pivot.across_warp();
        const int pivot_column = live[pivot.place];
        if (threadIdx.x == 0) {
            shared.pivots[step] = pivot.place;
            permutation[(taken + step) >> paired] = pivot_column >> paired;
        }
        // Rounding has no direction worth taking out of the others.
        const double scale = pivot.squares > c.floors[pivot_column] ? rsqrt(pivot.squares) : 0;
        const bool opens_pair = paired && step % 2 == 0;
        own = {};
        for (int place = threadIdx.x; place < places; place += blockDim.x) {
            const int column = live[place];
            const double stored = place == pivot.place ? 0 : c.entry(taken, place, pivot.place);
            const double before = c.left[column], floor = c.floors[column];
            double known = 0;
#pragma unroll 8
            for (int k = 0; k < step; ++k)
                known = fma(c.factor[k * c.n + place], c.factor[k * c.n + pivot.place], known);
            const double entry = (stored - known) * scale;
            const double after =
                before == TAKEN || place == pivot.place ? TAKEN : fmax(fma(-entry, entry, before), floor);
            c.factor[step * c.n + place] = entry;
            c.left[column] = after;
            if (!opens_pair || place == (pivot.place ^ 1)) own.consider(after, place);
        }
    }
    __syncthreads();  // the pivots are all there

    // The columns of a wide matrix that are left at the end follow in their order.
    const bool is_last = taken + steps == args.rows;
    for (int place = threadIdx.x; place < places; place += blockDim.x) {
        const int column = live[place];
        if (c.left[column] == TAKEN) continue;
        int next = place;
        for (int step = 0; step < steps; ++step)
            next -= shared.pivots[step] < place;
        c.live(taken + PANEL)[next] = column;
        c.origins[next] = place;
        if (is_last && !(next & paired)) permutation[(taken + steps + next) >> paired] = column >> paired;
    }
}
