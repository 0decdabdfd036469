// The operands of the launches that make up a factorisation on the tensor cores, as `StripArguments` gives them.
//
// Scratch holds, for each matrix, an exponent per column and the block reflectors; after an attempt's, its `Verdict`
// and probes. An ATTEMPT may use single products, and is checked. A REPAIR then redoes the matrices that failed.
#pragma once

#include "published.cuh"

// The outcome of an attempt: the bits of two doubles, so that an integer maximum can gather them.
struct Verdict {
    u64 least_norm;  // the 1-norm that A must have for the errors to be small enough
    u64 norm;        // the one that it has

    DEVICE bool passed() const { return least_norm <= norm; }
};

DEVICE int* exponents_of(const Arguments& args, i64 matrix) {
    return reinterpret_cast<int*>(args.scratch.get() + matrix * args.scratch_stride);
}

DEVICE char* reflectors_of(const Arguments& args, i64 matrix) {
    return reinterpret_cast<char*>(exponents_of(args, matrix) + (args.n + WIDTH - 1) / WIDTH * WIDTH);
}

DEVICE Verdict* verdict_of(const Arguments& args, i64 matrix) {
    return reinterpret_cast<Verdict*>(args.scratch.get() + matrix * args.scratch_stride + args.verdict_offset);
}
