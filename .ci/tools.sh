# Other people's runtimes and compilers, for the tests that docs/testing.md lists with these variables.
# Source this in the checkout's root, and call install_tools.

tools=$PWD/target/tools
export KERNWRIGHT_TEST_OLDEST_NVRTC=$tools/nvrtc/nvidia/cuda_nvrtc/lib KERNWRIGHT_TEST_DAWN=$tools/dawn
if command -v micromamba > /dev/null; then
    export KERNWRIGHT_TEST_ROCM=$tools/rocm KERNWRIGHT_TEST_OLDEST_CLANG=$tools/clang/bin/clang++
fi

install_tools() {
    [ -d "$KERNWRIGHT_TEST_OLDEST_NVRTC" ] ||
        python3 -m pip install --quiet --no-deps --target "$tools/nvrtc" nvidia-cuda-nvrtc-cu12==12.8.93
    [ -d "$KERNWRIGHT_TEST_DAWN/node_modules/webgpu" ] ||
        npm install --silent --ignore-scripts --prefix "$KERNWRIGHT_TEST_DAWN" webgpu@0.6.2
    command -v micromamba > /dev/null || return 0
    local create=(micromamba create --quiet --yes --channel conda-forge --prefix)
    [ -d "$KERNWRIGHT_TEST_ROCM" ] || "${create[@]}" "$KERNWRIGHT_TEST_ROCM" hip-runtime-amd=6.3.3
    [ -x "$tools/actionlint/bin/actionlint" ] || "${create[@]}" "$tools/actionlint" actionlint
    [ -x "$KERNWRIGHT_TEST_OLDEST_CLANG" ] || "${create[@]}" "$tools/clang" clangxx=20 lld=20
}
