// What defines `TensorMap`, for the kernels that have one among their arguments.
#pragma once

#include "../common.cuh"
#include "../ptx.cuh"
#include "../hopper.cuh"
