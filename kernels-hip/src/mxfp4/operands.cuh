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
