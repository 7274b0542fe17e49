name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      - run: .ci/run
      - id: gate
        uses: ./
        with:
          bundle: demo/bundle
          frames: demo/frames
          baseline: demo/bundle
          limits: examples/limits.toml
      - run: echo "$VERDICT"
        env:
          VERDICT: ${{ steps.gate.outputs.verdict }}
