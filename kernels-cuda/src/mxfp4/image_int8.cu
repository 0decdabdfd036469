// Writes the image in int8, or else notes in the route that bf16 is needed. A block takes a row.
//
// The row's first steps stay in registers while its spread is found; any others are read twice.

// Four values of a grid, times `factor`, as int8. Adding 1.5 x 2^23 leaves an integer in the low bits.
DEVICE u32 as_bytes(u32 first, u32 second, float factor) {
    auto integer = [&](u32 bits) { return __float_as_uint(fmaf(__uint_as_float(bits), factor, 0x1.8p23f)); };
    auto two = [&](u32 pair) { return __byte_perm(integer(pair << 16), integer(pair & 0xffff0000u), 0x40); };
    return __byte_perm(two(first), two(second), 0x5410);
}

extern "C" __global__ void __launch_bounds__(512) mxfp4_image_int8(const ImageArguments args) {
    grid_dependency_wait();
    launch_dependents();
    Route* route = args.route.get();
    volatile u32& needs_bf16 = route->needs_bf16;
    const u32 row = blockIdx.x, steps = args.steps(), own = threadIdx.x / 4, stride = blockDim.x / 4;
    for (i64 n = i64(row) * blockDim.x + threadIdx.x; n < args.n; n += i64(gridDim.x) * blockDim.x)
        if (route->units()[n] == 0) needs_bf16 = 1;

    // Once some row has failed the rest is of no use. Few threads touch the flag, since all blocks queue for it.
    if (__syncthreads_or(threadIdx.x == 0 && needs_bf16)) return;
    Spread spread;
    auto survey = [&](const Quarter& quarter) {
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t) {
            const u32 scale = scale_of(quarter.peaks[t], args.bias);
            if (quarter.peaks[t]) spread.add({scale, scale});
        }
    };
    const Quarter kept(args, row, own);
    survey(kept);
    for (u32 first = stride; first < steps; first += stride)
        survey(Quarter(args, row, first + own));
    Spread* shared = reinterpret_cast<Spread*>(shared_memory());
    spread.gather(4, 32);
    if (threadIdx.x % 32 == 0) shared[threadIdx.x / 32] = spread;
    __syncthreads();
    for (u32 warp = 0; warp < blockDim.x / 32; ++warp)
        spread.add(shared[warp]);

    const float unit = spread.unit();
    if (threadIdx.x == 0) route->units()[(args.n + 15) / 16 * 16 + row] = unit;
    if (unit == 0) {
        if (threadIdx.x == 0 && !needs_bf16) needs_bf16 = 1;
        return;
    }
    auto write = [&](const Quarter& quarter, u32 step) {
        u32 bytes[2][STEP_BLOCKS];
#pragma unroll
        for (int t = 0; t < STEP_BLOCKS; ++t) {
            const u32 scale = max(scale_of(quarter.peaks[t], args.bias), base_scale(unit));
            const uint4 y = on_grid(quarter.x[t], scale);
            const float factor = power_of_two(scale - base_scale(unit) + 1);
            bytes[0][t] = as_bytes(y.x, y.y, factor);
            bytes[1][t] = as_bytes(y.z, y.w, factor);
        }
#pragma unroll
        for (int p = 0; p < 2 && step < steps; ++p)
            *args.place(1, row, step, 4 * p + threadIdx.x % 4) =
                make_uint4(bytes[p][0], bytes[p][1], bytes[p][2], bytes[p][3]);
    };
    write(kept, own);
    for (u32 first = stride; first < steps; first += stride)
        write(Quarter(args, row, first + own), first + own);
}
