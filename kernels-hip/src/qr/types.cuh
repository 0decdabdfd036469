// The types in the arguments of QR's kernels.
#pragma once

#include "../../../kernels-cuda/src/dense/real.cuh"
#include "../cdna.cuh"

using Reals = Vector<real, 4>;
