// The grouped kernels share the dense ones' headers, with none of their options: A has been rounded beforehand, and no
// cluster splits K.
#pragma once

#define CLUSTER 1
#define FP4 0
#define QUANTIZED 0
