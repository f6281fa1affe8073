name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The guests' kernels and the pinned LLVM are Debian 12's. Loading eBPF needs the privilege.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - name: Trust the checkout, which belongs to the runner's user
        run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - name: Install micromamba, for the tools that come from conda-forge
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/profiler-xtask
          key: tools-${{ hashFiles('xtask/src/**') }}
      - name: Rebuild the eBPF objects, which must not change
        run: |
          cargo xtask build-ebpf
          git diff --exit-code --stat
      - name: Lints, tests and guests
        run: .ci/run
      - name: Packages
        run: cargo xtask dist
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/
