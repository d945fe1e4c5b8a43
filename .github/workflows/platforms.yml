# The README's two commands on each system. .ci/run has the full checks, on Linux.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  readme:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-latest, toolchain: 1.95.0 }
          - { os: ubuntu-24.04-arm, toolchain: 1.95.0 }
          - { os: macos-latest, toolchain: 1.95.0 }
          # Most of the C tests need POSIX threads, which MinGW has.
          - { os: windows-latest, toolchain: 1.95.0-x86_64-pc-windows-gnu, cc: gcc, cxx: g++, generator: Ninja }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    env:
      RUSTUP_TOOLCHAIN: ${{ matrix.toolchain }}
      CC: ${{ matrix.cc || 'cc' }}
      CXX: ${{ matrix.cxx || 'c++' }}
      CMAKE_GENERATOR: ${{ matrix.generator || 'Unix Makefiles' }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --force-non-host
      - run: ./run-example
      - run: ./run-tests

  msvc:
    runs-on: windows-latest
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: 1.95.0
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95.0 --profile minimal
      - run: cargo test --workspace --locked
