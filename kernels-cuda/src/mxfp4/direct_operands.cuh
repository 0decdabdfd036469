// The types of the arguments of direct.cu and tcgen05_widened.cu.
#pragma once

#include "../common.cuh"
#include "../ptx.cuh"
#include "../hopper.cuh"
