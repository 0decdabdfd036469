// Factors a panel of up to 32 columns and of any height, over the whole device, and makes its T.
//
// Householder's steps need only the panel's top 32 rows and its Gram matrix. What they do to the rows below is one
// triangular 32 x 32 *mixture* of the columns. So the work goes in *rounds*: each task applies the last mixture to its
// rows and leaves their Gram matrix, and the block that ends the round takes as many steps as that is accurate for.
// That is CholeskyQR with Householder reconstruction (Ballard and others, 2015) where a panel is well conditioned,
// which takes two rounds. Where it is not, it takes more, and comes at worst to a plain Householder step in each.
//
// Blocks take tasks by ticket, in order, so a block waits only for tasks that running blocks hold. No result depends on
// which block takes which.
//
// Preconditions: `progress` is zero, and no column is too large to be squared.

#include "arguments/gram_panel.cuh"
#include "gram_leader.cuh"
#include "gram_rows.cuh"

// Waits until the round of a new ticket is open, or is known never to be. For one thread.
DEVICE void take_ticket(GramShared& shared, Progress& progress, u32 tasks) {
    const volatile Progress& seen = progress;
    const u32 ticket = atomicAdd(&progress.tickets, 1), round = ticket / tasks;
    u32 opened = 0;
    while (round > opened / 2 && opened % 2 == 0)
        opened = seen.opened;
    __threadfence();
    shared.ticket = ticket;
    shared.opened = opened;
    shared.finished = round == 0 ? 0 : seen.finished;
}

// Whether this block's task was the last of its round to end. It then sees all that the others wrote.
DEVICE bool ends_round(Progress& progress, u32 tasks) {
    __threadfence();
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
        is_last = (atomicAdd(&progress.ended, 1) + 1) % tasks == 0;
        __threadfence();
    }
    return __syncthreads_or(is_last);
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) qr_gram_panel(const __grid_constant__ Arguments args) {
    const u32 tasks = args.tasks;
    const i64 matrix = folded_block() / args.blocks_each;
    if (matrix >= args.batch) return;
    GramShared& shared = *reinterpret_cast<GramShared*>(shared_memory());
    Progress& progress = *reinterpret_cast<Progress*>(args.progress.get() + matrix * args.progress_stride);
    Passed& passed = *reinterpret_cast<Passed*>(args.passed.get() + matrix * args.passed_stride);
    const Panel panel = {args.h.get() + matrix * args.h_strides.matrix, args.h_strides.row, args.h_strides.column,
                         args.rows, int(args.columns)};
    real* const tau = args.tau.get() + matrix * args.tau_stride;

    for (;;) {
        __syncthreads();  // shared memory is free
        if (threadIdx.x == 0) take_ticket(shared, progress, tasks);
        __syncthreads();
        const u32 round = shared.ticket / tasks, task = shared.ticket % tasks;
        if (round > shared.opened / 2) return;
        const int finished = shared.finished;
        const bool needs_gram = finished < panel.columns || args.has_t;

        Rows rows{panel, shared};
        const i64 first = WIDTH + (i64(task) - 1) * args.task_rows, end = min(first + args.task_rows, panel.rows);
        if (task == 0) {
            rows.take_top(finished);
        } else if (round == 0) {
            rows.take(first, end);
        } else {
            for (int k = rows.warp; k < WIDTH; k += WARPS)
                shared.mixture[k][rows.lane] = passed.mixture[k][rows.lane];
            __syncthreads();
            rows.mix(first, end, needs_gram);
        }
        if (!needs_gram) continue;
        rows.leave(passed.shares[0] + i64(task) * GRAM_VALUES);
        if (!ends_round(progress, tasks)) continue;

        gather(shared, passed, tasks);
        if (finished == panel.columns) return make_t(shared, tau, finished, args.t.get() + matrix * WIDTH * WIDTH);
        Leader leader{panel, shared, finished};
        leader.load();
        const u32 boosted = progress.boosted, newly_boosted = leader.boost(boosted);
        const int reached = newly_boosted ? finished : leader.factor(tau);
        leader.store(passed, reached, boosted);
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) {
            progress.finished = reached;
            progress.boosted = boosted | newly_boosted;
            __threadfence();
            static_cast<volatile Progress&>(progress).opened = 2 * (round + 1) + (reached == panel.columns);
        }
    }
}
