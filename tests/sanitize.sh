#!/usr/bin/env bash
# Runs conformance cases under compute-sanitizer's memcheck and racecheck, on an NVIDIA GPU, and fails on any report.
#
#     tests/sanitize.sh [FILTER...]
#
# A filter selects cases by name, as in `kernwright verify --filter`. KERNWRIGHT names the command.
set -euo pipefail

filters=("$@")
if [ ${#filters[@]} = 0 ]; then
    filters=(qr/shape qr/rows 1x160001x45/left-8x6-tailed routine/f32 triangular/f32 complex/complex64 eigh/f32
        mxfp4/matmul/shape experts/layer)
fi
for filter in "${filters[@]}"; do
    # No quick case is tall enough for a tail.
    [[ $filter == *-tailed ]] && grade= || grade=--quick
    for tool in memcheck racecheck; do
        echo "$tool: $filter"
        compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1 --report-api-errors no \
            "${KERNWRIGHT:-kernwright}" verify --backend cuda $grade --filter "$filter"
    done
done
