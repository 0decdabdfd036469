// Lowers the flags of stream_k.cuh, for a kernel that has no other launch before it to do so. One block does it.

#include "arguments/lower_flags.cuh"

extern "C" __global__ void mxfp4_lower_flags(const Arguments args) {
    launch_dependents();
    grid_dependency_wait();  // an earlier call may be using them
    for (int at = threadIdx.x; at < args.count; at += blockDim.x)
        args.flags.get()[at] = 0;
}
