name: Statistics

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  statistics:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      OMP_NUM_THREADS: "1"
      HF_HUB_OFFLINE: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - name: Install
        run: pip install --no-cache-dir -e . hypothesis syrupy
      - name: Test the statistics, the rules and the power simulation
        run: pytest harness/tests/stats harness/tests/rules harness/tests/power -q -n auto -m "not download and not lab"
