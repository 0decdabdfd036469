// Adds up each token's experts, in the order in which it lists them. A block takes 1024 columns of one token. An id
// that names no expert adds nothing.

constexpr int EACH = 4;

struct alignas(16) Columns {
    float values[EACH];
};

struct CombineArguments {
    Region<const float> parts;  // [token][choice][column]
    Region<const u32> ids;
    Region<const char> gates;
    Region<char> y;
    i64 tokens, columns, top_k, experts, words, gates_type, y_type;
};

extern "C" __global__ void __launch_bounds__(256) experts_combine(const CombineArguments args) {
    const i64 across = (args.columns + 256 * EACH - 1) / (256 * EACH), token = folded_block() / across,
              first = folded_block() % across * 256 * EACH + EACH * threadIdx.x;
    const float* parts = args.parts.get() + first;
    const u32* ids = args.ids.get();
    const char* gates = args.gates.get();
    grid_dependency_wait();
    launch_dependents();
    if (token >= args.tokens || first >= args.columns) return;
    const bool is_whole = args.columns % EACH == 0;
    float sums[EACH] = {};
    // No load waits for another.
    for (i64 start = token * args.top_k, end = start + args.top_k; start < end; start += 4) {
        Columns parts_of[4];
        u32 experts[4], weights[4];
#pragma unroll
        for (int choice = 0; choice < 4; ++choice) {
            const i64 row = min(start + choice, end - 1);
            experts[choice] = expert_of(ids, row, args.words);
            weights[choice] = load_bits(gates, args.gates_type, row);
            const float* from = parts + row * args.columns;
            auto one = [&](int i) { return first + i < args.columns ? from[i] : 0; };
            parts_of[choice] =
                is_whole ? *reinterpret_cast<const Columns*>(from) : Columns{{one(0), one(1), one(2), one(3)}};
        }
#pragma unroll
        for (int at = 0; at < 4 * EACH; ++at)
            if (start + at / EACH < end && experts[at / EACH] < args.experts)
                sums[at % EACH] = fmaf(value_of(weights[at / EACH], args.gates_type),
                                       parts_of[at / EACH].values[at % EACH], sums[at % EACH]);
    }
#pragma unroll
    for (int i = 0; i < EACH; ++i)
        if (first + i < args.columns) store_value(args.y.get(), args.y_type, token * args.columns + first + i, sums[i]);
}
