// What the arguments of a grouped multiplication refer to.
#pragma once

#include "../common.cuh"
#include "../../../kernels-cuda/src/experts/groups.cuh"
