// Writes the image in bf16. Threads stride over quarters.

constexpr u32 PREFETCH_BYTES = 4096;

DEVICE void prefetch(const char* from, i64 bytes) {
    const i64 first = threadIdx.x * i64(gridDim.x) + blockIdx.x, threads = i64(gridDim.x) * blockDim.x;
    for (i64 at = first * PREFETCH_BYTES; at < bytes; at += threads * PREFETCH_BYTES)
        tma_prefetch(from + at, min(bytes - at, i64(PREFETCH_BYTES)));
}

extern "C" __global__ void __launch_bounds__(128) mxfp4_image_bf16(const ImageArguments args) {
    prefetch(args.codes.get(), 16 * args.prefetched);
    prefetch(args.scales.get(), args.prefetched);
    grid_dependency_wait();
    // Only now, so that the next launch may read the weights without waiting for this one.
    launch_dependents();
    const u32 steps = args.steps(), count = args.m * steps;
    for (u32 first = blockIdx.x * (blockDim.x / 4); first < count; first += gridDim.x * (blockDim.x / 4)) {
        const u32 index = first + threadIdx.x / 4, row = index / steps, step = index % steps;
        Quarter quarter(args, row, step);
        if (index >= count) continue;
        if (QUANTIZED) round_to_mxfp4(quarter.x, quarter.peaks, args.bias);
        const uint4 x[STEP_BLOCKS] = {in_pairs(quarter.x[0]), in_pairs(quarter.x[1]), in_pairs(quarter.x[2]),
                                      in_pairs(quarter.x[3])};
        const int v = threadIdx.x % 4;
        *args.place(row, step, v) = make_uint4(x[0].x, x[1].x, x[2].x, x[3].x);
        *args.place(row, step, 4 + v) = make_uint4(x[0].y, x[1].y, x[2].y, x[3].y);
        *args.place(row, step, 8 + v) = make_uint4(x[0].z, x[1].z, x[2].z, x[3].z);
        *args.place(row, step, 12 + v) = make_uint4(x[0].w, x[1].w, x[2].w, x[3].w);
    }
}
