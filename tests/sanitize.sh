#!/usr/bin/env bash
# Runs conformance cases under compute-sanitizer's memcheck and racecheck, on an NVIDIA GPU, and fails on any report.
#
#     tests/sanitize.sh [FILTER...]
#
# A filter selects cases by name, as in `kernwright verify --filter`. KERNWRIGHT names the command, and CORE the one
# processor core that the checks run on.
set -euo pipefail

filters=("$@")
if [ ${#filters[@]} = 0 ]; then
    filters=(qr/shape qr/rows 1x160001x45/left-8x6-tailed routine/f32 triangular/f32 complex/complex64 eigh/f32
        mxfp4/matmul/shape mxfp4/matmul/rings experts/layer)
fi
for filter in "${filters[@]}"; do
    # No quick case is tall enough for a tail.
    [[ $filter == *-tailed ]] && grade= || grade=--quick
    verify=("${KERNWRIGHT:-kernwright}" verify --backend cuda $grade --filter "$filter")
    "${verify[@]}" # compiles on every core
    for tool in memcheck racecheck; do
        echo "$tool: $filter"
        # With one core the cases run one at a time. racecheck loses track of launches from several threads.
        taskset --cpu-list "${CORE:-0}" \
            compute-sanitizer --tool "$tool" --target-processes all --error-exitcode 1 --report-api-errors no "${verify[@]}"
    done
done
