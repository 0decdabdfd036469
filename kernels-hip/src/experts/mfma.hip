// The grouped multiplication on the matrix cores: the dense kernel, with one group's rows gathered from A. If NATIVE,
// it quantises them to MXFP4 itself, unless they are STAGED. If IN_FP8, stage_fp8.hip has quantised them.

#include "arguments/mfma.cuh"

#if IN_FP8
#include "../mxfp4/fp8_product.cuh"
#elif NATIVE
#include "../mxfp4/native_product.cuh"
#else
#include "../mxfp4/widened_product.cuh"
#endif
#include "../mxfp4/sums.cuh"
#include "../../../kernels-cuda/src/experts/epilogue.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) experts_mfma(const Arguments args) {
    const Group group = args.groups.get()[blockIdx.y + gridDim.y * blockIdx.z];
    if (group.count == 0) return;
    // Places beyond the group repeat its last row, and their outputs are dropped.
    const u32* const order = rows_of(args.groups.get(), args.group_count, group);
    auto row_of_c = [&](u32 place) { return order[min(place, group.count - 1)]; };
    const Operands operands = {
        .a = reinterpret_cast<const Words*>(args.a.get()),
        .a_scales = reinterpret_cast<const u8*>(args.a_scales.get()),
        .codes = reinterpret_cast<const Words*>(args.codes.get() + group.expert * args.codes_stride),
        .scales = reinterpret_cast<const u8*>(args.scales.get() + group.expert * args.scales_stride),
        .n = args.n,
        .k_blocks = args.k_blocks,
        .scale_carry = u32(args.scale_carry)};
    const Epilogue epilogue{args, group.expert};
    auto finish = [&](u32 place, i64 first_column, Floats sums) INLINED {
        if (place >= group.count) return;
        const u32 row = row_of_c(place);
#pragma unroll
        for (int i = 0; i < 4; i += 2) {
            const i64 column = first_column + i;
            const Affine affine = epilogue.affine_at(column);
            epilogue.store(column < args.n, row, column, affine.first(sums[i]), affine.second(sums[i + 1]));
        }
    };
    for_each_sum(
        operands, {.split = 0, .splits = 1}, [&](u32 place) { return i64(row_of_c(place) / u32(args.fan_out)); },
        finish);
}
