// What every tcgen05 kernel needs beyond the instructions: a barrier, and the descriptors of products.
#pragma once

#include "blackwell.cuh"

// A barrier over the block that orders its uses of tensor memory too.
DEVICE void meet_over_tensor_memory() {
    tcgen05_fence_before_sync();
    __syncthreads();
    tcgen05_fence_after_sync();
}

// A product takes B's rows in multiples of 16.
DEVICE u32 product_rows(u32 rows) { return (rows + 15) / 16 * 16; }

// For a whole warp: hands `outputs` so many `rows` of C, which are columns of tensor memory from `address`.
template <typename Outputs>
DEVICE void store_columns(Outputs& outputs, u32 address, u32 rows) {
#pragma unroll 1
    for (u32 row = 0; row < rows; row += 8) {
        float sums[8];
        tmem_load(sums, address + row);
        outputs.store(row, sums);
        __syncwarp();
    }
}

// ---- Descriptors. An operand is made of matrices of 8 rows by 16 bytes.

// One whose matrices are contiguous, and lie `along_k` and `along_rows` bytes apart.
DEVICE u64 operand(const void* first, u32 along_k, u32 along_rows) {
    return 1ull << 46 | u64(along_rows / 16) << 32 | along_k / 16 << 16 | (shared_address(first) & 0x3ffff) / 16;
}

// One with a line of 64 bytes for each row, from a multiple of 512 bytes, and piece i of line j at i ^ j / 2 % 4.
DEVICE u64 swizzled_lines(const void* first) { return 4ull << 61 | operand(first, 16, 512); }

// The same with lines of 128 bytes, from a multiple of 1024, and piece i of line j at i ^ j % 8. Adding n moves 16 n
// bytes along K.
DEVICE u64 swizzled_slice(const void* first) { return 2ull << 61 | operand(first, 16, 1024); }

// The operand that lies so many `bytes` further on in shared memory. That cannot carry into the high word.
DEVICE u64 advanced(u64 descriptor, u32 bytes) { return descriptor >> 32 << 32 | (u32(descriptor) + bytes / 16); }

// 128 rows for each of so many `blocks`, by `n`, in NVFP4.
constexpr u32 nvfp4_instruction(u32 blocks, u32 n) { return blocks << 27 | n / 8 << 17 | 1 << 10 | 1 << 7; }

// The same in MXFP4, with the first or second `half` of the four scale bytes in a word.
constexpr u32 mxfp4_instruction(u32 blocks, u32 n, u32 half) {
    return half << 30 | 1 << 23 | nvfp4_instruction(blocks, n) | half << 5;
}

// 128 rows by `n` into f32, with both operands in this `format`.
constexpr u32 unscaled_instruction(u32 n, u32 format) {
    return 128 / 16 << 24 | n / 8 << 17 | format << 10 | format << 7 | 1 << 4;
}

constexpr u32 bf16_instruction(u32 n) { return unscaled_instruction(n, 1); }
constexpr u32 tf32_instruction(u32 n) { return unscaled_instruction(n, 2); }
