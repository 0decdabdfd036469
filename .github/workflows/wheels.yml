# It keeps the wheels as artifacts, and publishes nothing. This file has been linted, but has never been run.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          manylinux: 2_28
          args: --release --locked --out dist --manifest-path crates/python/Cargo.toml
      - name: Try it
        shell: bash
        run: |
          pip install dist/*.whl
          kernwright qr --random 4x64x64 --check --backend cpu
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
