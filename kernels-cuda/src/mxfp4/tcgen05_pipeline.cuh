// The pipeline of tcgen05.cu, in which a block has one tile.
//
// Constants: a ring of STAGES slots in shared memory; COLUMNS of tensor memory.
//
// Four warps of *workers* have a lane of tensor memory each. One thread of a fifth warp is the *producer*, which drives
// TMA, and one of a sixth the *MMA thread*, which drives the tensor cores. All three count the same turns.
// In each, the producer and the workers fill a slot, the MMA thread multiplies from it, and the tensor cores then
// release it.
#pragma once

#include "../tcgen05.cuh"

constexpr int WORKERS = 128, PIPELINE_THREADS = WORKERS + 64;

struct Signals {
    u64 filled[STAGES], released[STAGES];
    u64 cluster_mbarriers[2];  // for what the blocks of a cluster send each other
    u32 columns, unused[3];
};

struct Tcgen05Pipeline {
    Signals& signals;
    // The shuffle tells the compiler that a whole warp takes each branch on this.
    const int warp = __shfl_sync(ALL_LANES, threadIdx.x / 32, 0);
    u32 columns;

    DEVICE explicit Tcgen05Pipeline(Signals& signals) : signals(signals) {
        if (threadIdx.x < STAGES) {
            mbarrier_init(&signals.filled[threadIdx.x], WORKERS + 1);
            mbarrier_init(&signals.released[threadIdx.x]);
        }
        if (threadIdx.x < 2) mbarrier_init(&signals.cluster_mbarriers[threadIdx.x]);
        fence_async_proxy();
        __syncwarp();
        // The next line may wait for another block's columns, so no peer must have to wait for it.
        if (CLUSTER > 1) cluster_arrive();
        if (warp == 0) tmem_allocate<COLUMNS>(&signals.columns);
        meet_over_tensor_memory();
        columns = signals.columns;
        if (CLUSTER > 1) cluster_wait();  // every block's mbarriers exist
    }

    // Runs each thread's part, and gives the columns back.
    template <typename Work, typename Feed, typename Issue>
    DEVICE void run(Work work, Feed feed, Issue issue) const {
        if (warp < WORKERS / 32)
            work();
        else if (warp == WORKERS / 32 && is_elected())
            feed();
        else if (warp == WORKERS / 32 + 1 && is_elected())
            issue();
        __syncwarp();
        meet_over_tensor_memory();
        if (warp == 0) tmem_free<COLUMNS>(columns);
    }

    // Waits until the products of `turn` are done. That signal cannot be missed, since the next one in its slot needs
    // the producer and every worker.
    DEVICE void await_products(u32 turn) const {
        mbarrier_wait(&signals.released[turn % STAGES], turn / STAGES % 2);
        tcgen05_fence_after_sync();
    }

    DEVICE void await_room(u32 turn) const {
        if (turn >= STAGES) await_products(turn - STAGES);
    }

    // For the producer: the mbarrier in which to count the `bytes` that it is about to copy.
    DEVICE u64* feed(u32 turn, u32 bytes) const {
        await_room(turn);
        mbarrier_expect_bytes(&signals.filled[turn % STAGES], bytes);
        return &signals.filled[turn % STAGES];
    }

    // For a worker that has stored its part of the slot, and read what it needs of the slot's columns.
    DEVICE void hand_over(u32 turn) const {
        fence_async_proxy();
        tcgen05_fence_before_sync();
        mbarrier_arrive(&signals.filled[turn % STAGES]);
    }

    // For the MMA thread.
    template <typename Products>
    DEVICE void multiply(u32 turn, Products products) const {
        mbarrier_wait(&signals.filled[turn % STAGES], turn / STAGES % 2);
        tcgen05_fence_after_sync();
        products();
        tcgen05_commit(&signals.released[turn % STAGES]);
    }

    // For a whole warp of workers: eight words of each one's lane.
    DEVICE void read(float (&x)[8], u32 column) const {
        __syncwarp();
        tmem_load(x, columns + (32 * warp << 16) + column);
    }
};

// No block of a cluster may end while what it sent is on its way.
DEVICE void leave_cluster() {
    if (CLUSTER > 1) {
        __syncwarp();
        cluster_arrive();
        cluster_wait();
    }
}
