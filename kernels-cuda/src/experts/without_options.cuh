// The grouped kernels share the dense ones' headers, with few of their options: no cluster splits K, and the bias is
// the epilogue's.
#pragma once

#define CLUSTER 1
#define BIASED 0
