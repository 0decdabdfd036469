// What a lane holds of each operand for a step of K: one block of one row.
#pragma once

#include "../common.cuh"
#include "../../../kernels-cuda/src/mxfp4/encoding.cuh"

// As codes, with the bytes of their scales.
struct Codes {
    Words words;
    u32 scale;
};

// As 32 values of 16 bits.
struct Values {
    Words eights[4];
};

// As 32 values in E4M3, which are those that `mfma_mxfp4_by_fp8` takes and no block, with the row's scale byte.
struct Bytes {
    Words low, high;
    u32 scale;
};
