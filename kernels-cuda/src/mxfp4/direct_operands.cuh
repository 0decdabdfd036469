// The types of the arguments of direct.cu.
#pragma once

#include "../common.cuh"
#include "../ptx.cuh"
#include "../hopper.cuh"
