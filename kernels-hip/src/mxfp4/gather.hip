// Adds the parts of a product in order, an output of type TYPE to a thread.

struct GatherArguments {
    Region<const float> parts;  // [split][output]
    Region<u16> c;
    i64 outputs, splits;
};

extern "C" __global__ void __launch_bounds__(256) mxfp4_gather(const GatherArguments args) {
    const i64 output = folded_block() * blockDim.x + threadIdx.x;
    if (output >= args.outputs) return;
    float total = 0;
    for (i64 split = 0; split < args.splits; ++split)
        total += args.parts.get()[split * args.outputs + output];
    args.c.get()[output] = narrow_16<TYPE>(total);
}
