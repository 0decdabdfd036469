// Quantises A to NVFP4 for Blackwell's tensor cores, in tiles of ROWS rows: as fragments if FOR_MMA_SYNC, and otherwise
// for tcgen05. A block of threads takes a row, and leaves its input scale for the epilogue. Rows beyond M stay unset:
// they reach only outputs that are dropped.

#include "arguments/stage_nvfp4.cuh"
#include "fp4_step.cuh"
#include "input_scale.cuh"
#include "../blackwell.cuh"

constexpr int STEP_SPANS = STEP_BLOCKS * BLOCK_SPANS;

// Staged A is [tile][step], and fragments then have one after another for each 8 rows.
DEVICE auto& holder_of(const Arguments& args, i64 row, i64 step, i64 steps) {
    const i64 index = row / ROWS * steps + step;
#if FOR_MMA_SYNC
    return reinterpret_cast<Fp4Fragment<BLOCK_SPANS>*>(args.staged.get())[index * (ROWS / 8) + row % ROWS / 8];
#else
    return reinterpret_cast<Fp4Step<ROWS, BLOCK_SPANS>*>(args.staged.get())[index];
#endif
}

extern "C" __global__ void __launch_bounds__(256) mxfp4_stage_nvfp4(const Arguments args) {
    grid_dependency_wait();
    launch_dependents();
    const i64 row = folded_block();
    if (row >= args.m) return;
    const i64 spans = BLOCK_SPANS * args.k_blocks, steps = (spans + STEP_SPANS - 1) / STEP_SPANS;
    const float input_scale = input_scale_of(args.a.get(), row * spans, spans, args.given);
    if (threadIdx.x == 0) args.input_scales.get()[row] = input_scale;
    for (i64 at = threadIdx.x; at < steps * STEP_SPANS; at += blockDim.x) {
        const Span span = at < spans ? Span::load<BF16>(args.a.get(), row * spans + at) : Span{};
        const u32 scale = Encoding::scale_for(span.largest(), 0, input_scale);
        const float divisor = Encoding::scale_value(scale) * input_scale;
        auto& holder = holder_of(args, row, at / STEP_SPANS, steps);
        const u32 own_row = row % (FOR_MMA_SYNC ? 8 : ROWS), own_span = at % STEP_SPANS;
        u32 words[2] = {};
#pragma unroll
        for (int k = 0; k < SPAN_ELEMENTS; k += 2)
            words[k / 8] |= pack_fp4(span.x[k] / divisor, span.x[k + 1] / divisor) << k % 8 * 4;
#pragma unroll
        for (int i = 0; i < 2; ++i)
            holder.code_word(own_row, own_span / 2, own_span % 2 * 2 + i) = words[i];
        scale_byte_of(holder, own_row, own_span) = scale;
    }
}
