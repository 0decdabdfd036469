// The types in the arguments of paired.cu.
#pragma once

#include "groups.cuh"
#include "../mxfp4/tensor_map.cuh"
