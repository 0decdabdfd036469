// Reduces the last `order` rows and columns to tridiagonal form, in shared memory. reflect.cu has the formulas.
//
// A block has one matrix, and a thread one whole row of it. One pass over the rows applies the last reflector and
// multiplies by the next x. Each thread makes every sum for itself, so a column takes only two barriers.

#include "arguments/tail.cuh"
#include "common.cuh"

extern "C" __global__ void __launch_bounds__(MOST_ORDER) eigh_tail(const Arguments args) {
    const i64 matrix = folded_block();
    if (matrix >= args.batch) return;
    const int order = args.order, start = args.n - order, row = threadIdx.x;
    // An odd number of `Four`s, so that the threads' rows start in different banks.
    const int pitch = args.pitch, end = (order + 3) / 4 * 4;
    real* const all_v = reinterpret_cast<real*>(shared_memory());
    real *const all_w = all_v + pitch, *const all_x = all_w + pitch, *const terms = all_x + pitch;
    real &alpha = terms[pitch], &at_pivot = terms[pitch + 1];
    real *const entries = terms + pitch + 4, *const own = entries + row * pitch;
    real* const stored = args.work.get() + place_of(args.work_strides, matrix, start + row, start);
    real* const diagonal = args.tridiagonal.get() + matrix * 2 * args.n + start;

    if (row < order) {
#pragma unroll 8
        for (int j = 0; j <= row; ++j) {
            const real entry = stored[j * args.work_strides.column];
            own[j] = entry;
            entries[j * pitch + row] = entry;
        }
        for (int j = order; j < end; ++j)
            own[j] = 0;
    }
    real v = 0, w = 0, x = start > 0 && row < order ? args.column.get()[matrix * args.column_stride + row] : 0;
    if (row == 0) alpha = x;
    if (row < end) {
        all_v[row] = all_w[row] = 0;
        all_x[row] = row > 0 ? x : 0;
    }

    for (int pivot = 0; pivot < order; ++pivot) {
        __syncthreads();  // the vectors are whole
        const bool is_active = row >= pivot && row < order;
        const int first = pivot / 4 * 4;
        Four g = {}, squares = {};
        if (is_active) {
#pragma unroll 4
            for (int j = first; j < end; j += 4) {
                const Four v_j = four_at(all_v + j), w_j = four_at(all_w + j), x_j = four_at(all_x + j);
                Four updated = four_at(own + j);
                // Each product is rounded alone, or the matrix would not stay symmetric.
#pragma unroll
                for (int i = 0; i < 4; ++i)
                    updated[i] -= fused(v, w_j[i], 0) + fused(w, v_j[i], 0);
                *reinterpret_cast<Four*>(own + j) = updated;
                g.add_products(updated, x_j);
                squares.add_products(x_j, x_j);
            }
        }
        const Reflector reflector(alpha, squares.sum());
        const real tau = reflector.tau, u = is_active ? own[pivot] : 0, product = fused(reflector.scale, g.sum(), u);
        v = row == pivot ? 1 : reflector.scale * x;
        if (row < end) terms[row] = v * product;
        if (row == pivot) at_pivot = product;
        __syncthreads();  // the vectors have been read, and the terms of v^T B v are whole

        Four form = {};
#pragma unroll 8
        for (int j = first; j < (is_active ? end : 0); j += 4)
            form.add(four_at(terms + j));
        const real along_v = tau / 2 * form.sum();
        w = tau * fused(-along_v, v, product);
        x = fused(-tau * (at_pivot - along_v), v, u) - w;
        if (is_active) {
            all_v[row] = v;
            all_w[row] = w;
            all_x[row] = row > pivot + 1 ? x : 0;
            stored[pivot * args.work_strides.column] = v;
        }
        if (row == pivot + 1) alpha = x;
        if (row == pivot) {
            diagonal[pivot] = x;
            diagonal[args.n + pivot] = reflector.beta;
            args.tau.get()[matrix * args.n + start + pivot] = tau;
        }
    }
}
