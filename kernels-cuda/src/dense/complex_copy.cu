// Fills complex matrices from others, as crates/dense/src/steps/complex_copy.rs describes. A thread has one entry, and
// neighbours have neighbours in the target.

#include "arguments/complex_copy.cuh"
#include "complex.cuh"

constexpr int THREADS = 256;

DEVICE Complex read(const real* values, const Side& side, i64 matrix, i64 i, i64 j) {
    const real* const own = values + place_of(side.strides, matrix, i, j);
    return {own[0], side.has_imaginary_parts ? own[1] : 0};
}

DEVICE Complex marked(const Arguments& args, Complex x, i64 matrix, i64 i, i64 j) {
    const i64 line = args.marking == ROW_FACTORS || args.marking == ROW_PHASES ? i : j;
    if (line >= args.marks_side.rows) return x;
    const Complex mark = read(args.marks.get(), args.marks_side, matrix, line, 0);
    const u32 peak = max(magnitude_bits(mark.re), magnitude_bits(mark.im));
    const Complex unit = mark.scaled(unit_exponent(peak));
    switch (args.marking) {
        case ROW_FACTORS:
            return x * mark;
        case ROW_PHASES:
            return mark.im == 0 ? x * with_sign(1, mark.re) : x * (unit.conjugate() * (1 / root(unit.squares())));
        case TO_UNIT:
            return is_finite(peak) ? x.scaled(unit_exponent(peak)) : Complex{};
        default:
            if (i > j) return x;
            return is_finite(peak) ? x.scaled(-unit_exponent(peak)) : Complex{not_a_number(), not_a_number()};
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) dense_complex_copy(const __grid_constant__ Arguments args) {
    const Side &from = args.source_side, &to = args.to_side;
    const bool by_rows = to.strides.column < to.strides.row;
    const i64 index = folded_block() * THREADS + threadIdx.x, length = by_rows ? to.columns : to.rows;
    const i64 lines = by_rows ? to.rows : to.columns, matrix = index / length / lines;
    const i64 along = index % length, line = index / length % lines, i = by_rows ? line : along,
              j = by_rows ? along : line;
    if (matrix >= args.batch) return;

    const bool is_masked = (args.form == UPPER && i > j) || (args.form == LOWER && i < j);
    Complex x = {};
    if (i == j && args.diagonal != KEPT) {
        if (args.diagonal == ONES) x = marked(args, {1, 0}, matrix, i, j);
    } else if (!is_masked && i < from.rows && j < from.columns) {
        x = read(args.source.get(), from, matrix, i, j);
        x = marked(args, args.conjugates ? x.conjugate() : x, matrix, i, j);
    }
    real* const own = args.to.get() + place_of(to.strides, matrix, i, j);
    own[0] = x.re;
    if (to.has_imaginary_parts) own[1] = x.im;
    if (args.twin > 0) {
        own[args.twin] = -x.im;
        own[args.twin + 1] = x.re;
    }
}
