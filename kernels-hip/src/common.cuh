// What every kernel for AMD's matrix cores shares.
#pragma once

#include "../../kernels-cuda/src/common.cuh"
#include "cdna.cuh"
