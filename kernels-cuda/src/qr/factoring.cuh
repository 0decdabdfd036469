// The operands of the launches that make up a factorisation on the tensor cores, as `StripArguments` gives them.
//
// Scratch holds, for each matrix, an exponent per column, a flag per strip that says whether it is graded, the
// block reflectors, and any tails.
#pragma once

#include "published.cuh"

DEVICE int* exponents_of(const Arguments& args, i64 matrix) {
    return reinterpret_cast<int*>(args.scratch.get() + matrix * args.scratch_stride);
}

DEVICE int* graded_flags_of(const Arguments& args, i64 matrix) {
    return exponents_of(args, matrix) + (args.n + WIDTH - 1) / WIDTH * WIDTH;
}

DEVICE char* reflectors_of(const Arguments& args, i64 matrix) {
    return args.scratch.get() + matrix * args.scratch_stride + args.reflectors_offset;
}

DEVICE float* tails_of(const Arguments& args, i64 matrix) {
    return reinterpret_cast<float*>(args.scratch.get() + matrix * args.scratch_stride + args.tails_offset);
}
