// Factors a panel on any GPU.

#include "arguments/panel.cuh"

#define IN_WAVES 0
#include "panel.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) qr_panel(const __grid_constant__ Arguments args) {
    factor_panel(args);
}
