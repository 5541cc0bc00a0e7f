name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade test runs the operator of an earlier commit.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: bash .ci/run
      - name: Check the scripts
        run: git ls-files -z 'hack/*.sh' | xargs -0 shellcheck --external-sources
      - name: Check the workflows
        run: '"$(.venv/bin/python -m leafwise.sandbox actionlint)/actionlint"'

  install:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones this checkout.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make test-install

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # One test upgrades from the chart of an earlier commit.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
          cache: pip
      - name: Install kind, kubectl and helm
        run: |
          make setup
          .venv/bin/python -m leafwise.sandbox kubernetes-kind 'kubernetes-client 1.34.*' kubernetes-helm >>"$GITHUB_PATH"
      - run: make e2e
