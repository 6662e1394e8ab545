name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  plan:
    runs-on: ubuntu-latest
    container: rust:1.100-bookworm
    outputs:
      commands: ${{ steps.list.outputs.commands }}
    steps:
      - uses: actions/checkout@v6
      - id: list
        name: List ci/test, and each job of the matrix
        run: |
          jobs=$(cargo xtask matrix --list)
          echo "commands=[\"ci/test\",${jobs#[}" >> "$GITHUB_OUTPUT"

  check:
    needs: plan
    name: ${{ matrix.job }}
    runs-on: ubuntu-latest
    container:
      image: rust:1.100-bookworm
      # For network namespaces, and for libfabric's shared memory.
      options: --privileged --init --shm-size 1g
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        job: ${{ fromJSON(needs.plan.outputs.commands) }}
    env:
      JOB: ${{ matrix.job }}
    steps:
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: rustup component add clippy rustfmt rust-src
      - run: git config --global --add safe.directory "$PWD"
      - if: matrix.job == 'ci/test'
        run: ci/test
      - if: matrix.job != 'ci/test'
        run: cargo xtask matrix "$JOB"
