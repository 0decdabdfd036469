// Factors a strip in place, through its Gram matrix where that is accurate and otherwise a column at a time.
#pragma once

#include "strip_by_columns.cuh"
#include "strip_by_gram.cuh"

// What `scale_by` can undo. An entry of R that was scaled by more underflows either way.
constexpr int MOST_EXPONENT = 252;

// Makes `count` reflectors from the strip's last `rows` rows, after it has met `blocks` block reflectors in this
// launch. A strip that `may_be_graded` must stay off the tensor cores. Returns the one of this lane's `own_column`, or
// zeros if it has none.
DEVICE Reflector factor(Strip& s, int rows, int count, int blocks, int top_exponent, bool may_be_graded) {
    const bool tries_gram =
        WARPS >= STEP_WARPS && !may_be_graded && rows >= FEWEST_GRAM_ROWS && count >= FEWEST_GRAM_COLUMNS;
    // Updates may have left only a small part of a column.
    const int more = tries_gram && blocks > 0 ? scale_columns(s, top_exponent) : 0;
    if (s.warp == 0)
        s.shared.factored_exponents[s.own_column()] = min(s.shared.exponents[s.own_column()] + more, MOST_EXPONENT);
    if constexpr (WARPS >= STEP_WARPS) {
        Reflector own;
        if (tries_gram && factor_by_gram(s, blocks, top_exponent, own)) return own;
    }
    s.start_afresh();
    // The zeros that pad a matrix make no reflectors, and would each take two reductions to say so.
    __syncthreads();  // the exponents are there
    const u32 nonzero = __ballot_sync(ALL_LANES, s.shared.factored_exponents[s.lane] < MOST_EXPONENT);
    return factor_by_columns(s, min(count, WIDTH - __clz(nonzero)));
}
