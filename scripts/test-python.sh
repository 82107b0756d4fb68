#!/usr/bin/env bash
# Lints the Python code, and tests the installed package. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

python=$tools/torch/bin/python
ruff format --check
ruff check
"$python" -m mypy
"$python" -m pytest "$@"
