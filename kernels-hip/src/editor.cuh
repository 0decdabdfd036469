// The builtins that a kernel is compiled with, for an editor that reads one file alone.
#pragma once

#include "shim.cuh"
}  // The shim leaves its namespace open.

using namespace kernwright;
