// What every tcgen05 kernel needs beyond the instructions: a barrier, and the descriptors of products.
#pragma once

#include "blackwell.cuh"

// A barrier over the block that orders its uses of tensor memory too.
DEVICE void meet_over_tensor_memory() {
    tcgen05_fence_before_sync();
    __syncthreads();
    tcgen05_fence_after_sync();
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

// 128 rows by `n` in NVFP4.
constexpr u32 nvfp4_instruction(u32 n) { return 1 << 27 | n / 8 << 17 | 1 << 10 | 1 << 7; }

// The same in MXFP4, with the first or second `half` of the four scale bytes in a word.
constexpr u32 mxfp4_instruction(u32 n, u32 half) { return half << 30 | 1 << 23 | nvfp4_instruction(n) | half << 5; }

// 128 rows by `n` in f16, into f32. If B is `transposed`, each 16 bytes of it are eight rows at one k.
constexpr u32 f16_instruction(u32 n, bool transposed) {
    return 128 / 16 << 24 | n / 8 << 17 | u32(transposed) << 16 | 1 << 4;
}

// The same in bf16.
constexpr u32 bf16_instruction(u32 n) { return f16_instruction(n, false) | 1 << 10 | 1 << 7; }
