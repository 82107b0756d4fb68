#!/usr/bin/env bash
# Lints the Python code, and tests the installed package. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

python=$tools/torch/bin/python
# The tests start dozens of interpreters, and each would compile all of PyTorch that it imports.
unset PYTHONDONTWRITEBYTECODE
export PYTHONPYCACHEPREFIX=$PWD/target/bytecode
ruff format --check
ruff check
"$python" -m mypy
"$python" -m pytest "$@"
