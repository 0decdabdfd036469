// Uses the launch features that no algorithm's own cases cover.

struct alignas(64) TensorMap { unsigned long long words[16]; };
struct Region { unsigned long long offset; const unsigned long long* base; };

__device__ unsigned* address(Region region) {
    return reinterpret_cast<unsigned*>(region.base ? *region.base + region.offset : region.offset);
}

// Each block counts itself in word 0, waits for all the others, and stores the count it saw.
extern "C" __global__ void meet(const Region words) {
    atomicAdd(address(words), 1);
    unsigned seen = 0;
    for (int tries = 0; tries < 1 << 22 && seen < gridDim.x; ++tries) seen = atomicAdd(address(words), 0);
    address(words)[1 + blockIdx.x] = seen;
}

#if __CUDA_ARCH__ >= 900
struct TileArguments { TensorMap map; Region tile; long long x, y; };

// Copies the 4 x 2 tile at (x, y) through shared memory with TMA.
extern "C" __global__ void fetch_tile(const __grid_constant__ TileArguments args) {
    __shared__ alignas(128) unsigned tile[8];
    __shared__ unsigned long long barrier;
    asm volatile(
        "{ .reg .pred done;"
        "  mbarrier.init.shared::cta.b64 [%1], 1;"
        "  fence.proxy.async.shared::cta;"
        "  mbarrier.arrive.expect_tx.shared::cta.b64 _, [%1], 32;"
        "  cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%2, {%3, %4}], [%1];"
        "  again: mbarrier.try_wait.parity.shared::cta.b64 done, [%1], 0;"
        "  @!done bra again; }"
        :: "r"(unsigned(__cvta_generic_to_shared(tile))), "r"(unsigned(__cvta_generic_to_shared(&barrier))),
           "l"(&args.map), "r"(int(args.x)), "r"(int(args.y)) : "memory");
    for (int i = 0; i < 8; ++i) address(args.tile)[i] = tile[i];
}
#endif
