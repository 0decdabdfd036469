// One workgroup gives every row the same tensor scale: a given one, or that for the largest of the peaks that they hold.

#include "nvfp4.wgsl"

const THREADS = 256u;
// 6 times 448, and 2^-117.
const LARGEST_VALUE = 0x45280000u;
const LEAST_TENSOR_SCALE = 0x05000000u;

var<workgroup> peak: atomic<u32>;

@compute @workgroup_size(THREADS)
fn mxfp4_tensor_scale(@builtin(local_invocation_index) thread: u32) {
    let first = args.tensor_scales / 4u;
    if thread == 0u {
        atomicStore(&peak, 0u);
    }
    workgroupBarrier();
    var own = 0u;
    for (var row = thread; row < args.rows && args.given == 0u; row += THREADS) {
        own = max(own, tensor_scales[first + row]);
    }
    atomicMax(&peak, own);
    workgroupBarrier();
    let measured = max(quotient(atomicLoad(&peak), LARGEST_VALUE), LEAST_TENSOR_SCALE);
    for (var row = thread; row < args.rows; row += THREADS) {
        tensor_scales[first + row] = select(measured, args.given, args.given != 0u);
    }
}
