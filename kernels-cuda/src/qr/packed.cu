// Factors tiny matrices, several to a block, and forms Q where that is asked for. A may be H itself.
//
// A thread has one column in shared memory, with its tau after it. Q later grows in the same place, from the
// last reflector to the first.

struct PackedArguments {
    Region<const real> a;
    Region<real> h, second;  // H and tau, or R and Q
    i64 batch, m, n;
    Strides a_strides, h_strides, q_strides;
    i64 h_rows, q_columns;
    i64 compact, nonnegative;
    i64 width, together;  // the threads of a matrix, and the matrices of a block
};

// Turns rows j.. of `own` into a reflector.
DEVICE void make_reflector(real* own, int j, int m) {
    u32 peak = 0;
    for (int i = j + 1; i < m; ++i) peak = max(peak, magnitude_bits(own[i]));
    own[m] = 0;
    if (peak == 0) return;
    const int exponent = unit_exponent(max(peak, magnitude_bits(own[j])));
    real squares = 0;
    for (int i = j; i < m; ++i) own[i] = scale_by(own[i], exponent), squares = fused(own[i], own[i], squares);
    const real top = own[j], norm = with_sign(root(squares), top), inverse = 1 / (top + norm);
    for (int i = j + 1; i < m; ++i) own[i] *= inverse;
    own[j] = scale_by(-norm, -exponent), own[m] = (norm + top) / norm;
}

DEVICE void reflect(real* own, const real* v, int j, int m) {
    real sum = own[j];
    for (int i = j + 1; i < m; ++i) sum = fused(v[i], own[i], sum);
    const real weight = -v[m] * sum;
    own[j] += weight;
    for (int i = j + 1; i < m; ++i) own[i] = fused(weight, v[i], own[i]);
}

extern "C" __global__ void __launch_bounds__(128) qr_packed(const PackedArguments args) {
    const int m = args.m, n = args.n, k = min(m, n), pitch = (m + 1) | 1, q_columns = args.q_columns;
    const int place = threadIdx.x / u32(args.width), column = threadIdx.x % u32(args.width);
    const i64 matrix = folded_block() * args.together + place;
    const bool live = place < args.together && matrix < args.batch, in_a = live && column < n, in_q = live && column < q_columns;
    real* const columns = reinterpret_cast<real*>(shared_memory()) + (threadIdx.x - column) * pitch;
    real* const own = columns + column * pitch;

    int exponent = 0;
    if (in_a) {
        const real* a = args.a.get();
        u32 peak = 0;
        for (int i = 0; i < m; ++i) own[i] = a[args.a_strides(matrix, i, column)], peak = max(peak, magnitude_bits(own[i]));
        exponent = unit_exponent(peak);
        for (int i = 0; i < m; ++i) own[i] = scale_by(own[i], exponent);
    }
    for (int j = 0; j < k; ++j) {
        if (in_a && column == j) make_reflector(own, j, m);
        __syncthreads();
        if (in_a && column > j) reflect(own, columns + j * pitch, j, m);
    }

    auto sign = [&](int j) -> real { return args.nonnegative && j < k && top_word(columns[j * pitch + j]) >> 31 ? -1 : 1; };
    real *const h = args.h.get(), *const second = args.second.get();
    for (int i = 0; in_a && i < args.h_rows; ++i)
        h[args.h_strides(matrix, i, column)] = i <= column ? sign(i) * scale_by(own[i], -exponent) : args.compact ? own[i] : 0;
    if (args.compact && live && column < k) second[matrix * k + column] = own[m];
    if (q_columns == 0) return;

    const real own_sign = live ? sign(column) : 1;
    __syncthreads();  // R has been read
    for (int i = 0; in_q && column >= k && i < m; ++i) own[i] = i == column;
    for (int j = k - 1; j >= 0; --j) {
        if (in_q && column > j) reflect(own, columns + j * pitch, j, m);
        __syncthreads();  // reflector j has been read
        for (int i = 0; in_q && column == j && i < m; ++i) own[i] = i < j ? 0 : i == j ? 1 - own[m] : -own[m] * own[i];
    }
    for (int i = 0; in_q && i < m; ++i) second[args.q_strides(matrix, i, column)] = own_sign * own[i];
}
