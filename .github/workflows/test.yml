name: test
on: [push, pull_request]
permissions:
  contents: read
jobs:
  linux:
    runs-on: ubuntu-latest
    strategy:
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: bash .ci/run

  lowest-versions:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python -m pip install uv
      - run: uv pip compile pyproject.toml --resolution lowest-direct --no-deps -o lowest.txt
      - run: python -m pip install --constraint lowest.txt ".[test]"
      - run: python -m pytest -q -n auto --dist loadfile --ignore tests/estimators/test_conventions.py
      # scikit-learn 1.6 cannot import its own checks beside array-api-compat without this variable.
      - run: SCIPY_ARRAY_API=1 python -m pytest -q tests/estimators/test_conventions.py

  # Untried: colsel has been tested on Linux only.
  other-systems:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: python -m pip install ".[test]"
      - run: python -m pytest -q -n auto --dist loadfile
