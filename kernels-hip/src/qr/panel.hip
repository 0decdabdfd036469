// Factors a panel, with sums within waves.

#include "arguments/panel.cuh"

#define IN_WAVES 1
#include "../../../kernels-cuda/src/qr/panel.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) qr_wave_panel(const Arguments args) { factor_panel(args); }
