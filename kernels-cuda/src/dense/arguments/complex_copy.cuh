// The constants and arguments of `dense_complex_copy`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#endif

#include "../../dense/real.cuh"

enum Form : i64 { GENERAL = 0, LOWER = 1, UPPER = 2 };

enum Diagonal : i64 { KEPT = 0, ZEROS = 1, ONES = 2 };

enum ComplexMarking : i64 { ROW_FACTORS = 0, ROW_PHASES = 1, TO_UNIT = 2, UPPER_FROM_UNIT = 3 };

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Side {
    i64 rows;
    i64 columns;
    Strides strides;
    i64 has_imaginary_parts;
};

struct Arguments {
    Region<const real> source;
    Region<real> to;
    Region<const real> marks;
    i64 has_source;
    i64 has_marks;
    i64 batch;
    Side source_side;
    Side to_side;
    Side marks_side;
    // From an entry of the target to i times that entry, or 0.
    i64 twin;
    Form form;
    Diagonal diagonal;
    i64 conjugates;
    ComplexMarking marking;
};
