// Adds up each token's experts, in the order in which it lists them. A block takes 1024 columns of one token. An id
// that names no expert adds nothing.

#include "arguments/combine.cuh"
#include "groups.cuh"
#include "../mxfp4/values.cuh"

constexpr int THREAD_COLUMNS = 4;

struct alignas(16) Columns {
    float values[THREAD_COLUMNS];
};

extern "C" __global__ void __launch_bounds__(256) experts_combine(const Arguments args) {
    const i64 across = (args.columns + 256 * THREAD_COLUMNS - 1) / (256 * THREAD_COLUMNS);
    const i64 token = folded_block() / across;
    const i64 first = folded_block() % across * 256 * THREAD_COLUMNS + THREAD_COLUMNS * threadIdx.x;
    const float* outputs = args.outputs.get() + first;
    const u32* ids = args.routing.get();
    const char* gates = args.gates.get();
    grid_dependency_wait();
    launch_dependents();
    if (token >= args.tokens || first >= args.columns) return;
    const bool is_whole = args.columns % THREAD_COLUMNS == 0;
    float sums[THREAD_COLUMNS] = {};
    // No load waits for another.
    for (i64 start = token * args.top_k, end = start + args.top_k; start < end; start += 4) {
        Columns outputs_of[4];
        u32 experts[4], weights[4];
#pragma unroll
        for (int choice = 0; choice < 4; ++choice) {
            const i64 row = min(start + choice, end - 1);
            experts[choice] = expert_of(ids, row, args.index_words);
            weights[choice] = load_bits(gates, args.gates_type, row);
            const float* from = outputs + row * args.columns;
            auto one = [&](int i) { return first + i < args.columns ? from[i] : 0; };
            outputs_of[choice] =
                is_whole ? *reinterpret_cast<const Columns*>(from) : Columns{{one(0), one(1), one(2), one(3)}};
        }
#pragma unroll
        for (int at = 0; at < 4 * THREAD_COLUMNS; ++at)
            if (start + at / THREAD_COLUMNS < end && experts[at / THREAD_COLUMNS] < args.experts)
                sums[at % THREAD_COLUMNS] =
                    fmaf(value_of(weights[at / THREAD_COLUMNS], args.gates_type),
                         outputs_of[at / THREAD_COLUMNS].values[at % THREAD_COLUMNS], sums[at % THREAD_COLUMNS]);
    }
#pragma unroll
    for (int i = 0; i < THREAD_COLUMNS; ++i)
        if (first + i < args.columns) store_value(args.c.get(), args.c_type, token * args.columns + first + i, sums[i]);
}
