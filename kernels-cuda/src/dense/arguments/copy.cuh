// The constants and arguments of `dense_copy`, written by `cargo xtask headers`.
#pragma once

#if !SPECIALISED
#include "../../editor.cuh"
#define DOUBLE 0
#define SOURCE_TYPE 0
#endif

#include "../../dense/real.cuh"

enum SourceType : i64 { REAL = 0, FROM_BF16 = 1, FROM_F16 = 2 };

enum Marking : i64 { ROW_SIGNS = 0, COLUMN_SIGNS = 1, ROOT_ON_DIAGONAL = 2, LEVEL = 3, UNIT = 4, OVER_NORMS = 5, GUARD = 6, UNGUARD = 7, UNGUARD_UPPER = 8 };

struct Strides {
    // From one matrix to the next.
    i64 matrix;
    // From one row to the next.
    i64 row;
    // From one column to the next.
    i64 column;
};

struct Words {
    // The low half of an f64.
    i64 low;
    // Its high half, or an f32.
    i64 high;
};

struct Arguments {
    Region<const char> source;
    Region<real> to;
    Region<const real> marks;
    i64 has_source;
    i64 has_marks;
    i64 batch;
    i64 rows;
    i64 columns;
    Strides to_strides;
    i64 from_rows;
    i64 from_columns;
    Strides from_strides;
    // Whether the source is zero below its diagonal.
    i64 upper;
    Marking marking;
    // From one matrix's marks to the next's.
    i64 marks_stride;
    // From one mark to the next.
    i64 marks_step;
    i64 marks_count;
    Words diagonal;
    i64 probes;
    // A tile's rows and columns are 2 to these powers.
    i64 row_bits;
    i64 column_bits;
    i64 tiles_down;
    i64 tiles_across;
};
