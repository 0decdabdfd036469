# No GPU is needed. This file has been linted, but has never been run.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  everything:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - name: Make room, and add LLVM's packages for clang 22
        run: |
          sudo rm -rf /usr/local/lib/android /usr/share/dotnet
          curl --fail --silent https://apt.llvm.org/llvm-snapshot.gpg.key | sudo tee /etc/apt/trusted.gpg.d/llvm.asc
          sudo add-apt-repository --yes "deb https://apt.llvm.org/noble/ llvm-toolchain-noble-22 main"
      - run: bash .ci/run

  least-rust:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check with the rust-version of Cargo.toml
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal
          cargo "+$version" check --locked --package kernwright --package kernwright-cli --all-features

  other-systems:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --locked --package kernwright-cli --features hip
      - run: cargo xtask test-all-backends --backend cpu
      - run: cargo xtask test-all-backends --backend wgpu
