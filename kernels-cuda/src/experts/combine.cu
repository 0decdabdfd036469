// Adds up each token's experts, in the order in which it lists them, an output to a thread. An id that names no
// expert adds nothing.

struct CombineArguments {
    Region<const float> parts;  // [token][choice][column]
    Region<const u32> ids;
    Region<const char> gates;
    Region<char> y;
    i64 outputs, columns, top_k, experts, words, gates_type, y_type;
};

extern "C" __global__ void __launch_bounds__(256) experts_combine(const CombineArguments args) {
    const i64 index = folded_block() * 256 + threadIdx.x, token = index / args.columns;
    if (index >= args.outputs) return;
    const float* parts = args.parts.get() + index % args.columns;
    const u32* ids = args.ids.get();
    const char* gates = args.gates.get();
    float sum = 0;
    for (i64 row = token * args.top_k; row < (token + 1) * args.top_k; ++row)
        if (expert_of(ids, row, args.words) < args.experts) sum = fmaf(load_value(gates, args.gates_type, row), parts[row * args.columns], sum);
    store_value(args.y.get(), args.y_type, index, sum);
}
