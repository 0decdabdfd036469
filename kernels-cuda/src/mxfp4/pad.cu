// Copies A with zeros to the end of each row's last block, a vector to a thread.

#include "arguments/pad.cuh"

extern "C" __global__ void mxfp4_pad(const Arguments args) {
    const i64 index = folded_block() * blockDim.x + threadIdx.x;
    const i64 row = index / args.padded_vectors, at = index % args.padded_vectors;
    if (row >= args.rows) return;
    args.padded.get()[index] = at < args.vectors ? args.a.get()[row * args.vectors + at] : make_uint4(0, 0, 0, 0);
}
