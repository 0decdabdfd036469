// Makes Y = Q^T Z for check.cu, at full accuracy, and opens the verdict.
//
// Preconditions: the cluster holds all rows, and the grid has a cluster for each matrix.

#include "arguments/probe.cuh"
#include "probes.cuh"
#include "strip_apply.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS, RESIDENT_BLOCKS) qr_probe(const Arguments args) {
    Strip s(*reinterpret_cast<StripShared*>(shared_memory()));
    const i64 matrix = blockIdx.x / s.cluster_blocks;
    s.first_tile = s.start_tile = 0;
    s.end_tile = (args.m + 15) / 16;
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        fetch_tile(s, i, reflectors_of(args, matrix), 0, args.end_block);
        const Signs signs(s.tile(i), s.lane, args.top_exponent);
#pragma unroll
        for (int at = 0; at < 8; ++at) {
            const float2 z = unpack_f16(signs.at(at / 2, at % 2));
            s.c[i][at / 2][at % 2 * 2] = z.x;
            s.c[i][at / 2][at % 2 * 2 + 1] = z.y;
        }
    }
    s.join();
    apply(s, reflectors_of(args, matrix), 0, args.end_block, true);
#pragma unroll
    for (int i = 0; i < TILES; ++i) {
        if (s.tile(i) < 0) continue;
#pragma unroll
        for (int q = 0; q < 4; ++q) {
            // Negated, so that one sum takes both products.
            const Split first = split(-s.c[i][q][0], -s.c[i][q][1]), second = split(-s.c[i][q][2], -s.c[i][q][3]);
            probe_tiles(args, matrix)[s.tile(i)].operands[q][s.lane] =
                make_uint4(first.high, second.high, first.low, second.low);
        }
    }
    if (s.rank == 0 && threadIdx.x == 0) *verdict_of(args, matrix) = {};
    s.leave();
}
