// Adds up each token's experts, in the order in which it lists them. A block takes 1024 columns of one token. An id
// that names no expert adds nothing.

constexpr int EACH = 4;

struct CombineArguments {
    Region<const float> parts;  // [token][choice][column]
    Region<const u32> ids;
    Region<const char> gates;
    Region<char> y;
    i64 tokens, columns, top_k, experts, words, gates_type, y_type;
};

extern "C" __global__ void __launch_bounds__(256) experts_combine(const CombineArguments args) {
    const i64 across = (args.columns + 256 * EACH - 1) / (256 * EACH), token = folded_block() / across, first = folded_block() % across * 256 * EACH + threadIdx.x;
    const float* parts = args.parts.get() + first;
    const u32* ids = args.ids.get();
    const char* gates = args.gates.get();
    await_earlier_launches();
    admit_next_launch();
    if (token >= args.tokens) return;
    float sums[EACH] = {};
    // No load waits for another.
    for (i64 start = token * args.top_k, end = start + args.top_k; start < end; start += 4) {
        float values[4][EACH], weights[4];
        u32 experts[4];
#pragma unroll
        for (int choice = 0; choice < 4; ++choice) {
            const i64 row = min(start + choice, end - 1);
            experts[choice] = expert_of(ids, row, args.words), weights[choice] = load_value(gates, args.gates_type, row);
#pragma unroll
            for (int i = 0; i < EACH; ++i) values[choice][i] = first + 256 * i < args.columns ? parts[row * args.columns + 256 * i] : 0;
        }
#pragma unroll
        for (int at = 0; at < 4 * EACH; ++at)
            if (start + at / EACH < end && experts[at / EACH] < args.experts) sums[at % EACH] = fmaf(weights[at / EACH], values[at / EACH][at % EACH], sums[at % EACH]);
    }
#pragma unroll
    for (int i = 0; i < EACH; ++i)
        if (first + 256 * i < args.columns) store_value(args.y.get(), args.y_type, token * args.columns + first + 256 * i, sums[i]);
}
