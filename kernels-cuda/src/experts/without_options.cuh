// The grouped kernels share the dense ones' headers, with none of their options: A has been rounded beforehand, no
// cluster splits K, and the bias is the epilogue's.
#pragma once

#define CLUSTER 1
#define BIASED 0
#define FP4 0
#define QUANTIZED 0
