// The types of the arguments of tcgen05.cu.
#pragma once

#include "fp4_step.cuh"
#include "../ptx.cuh"
#include "../hopper.cuh"
