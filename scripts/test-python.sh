#!/usr/bin/env bash
# Lints the Python code, then installs a quickly built wheel and tests it. Arguments go to pytest.
source "$(dirname "$0")/common.sh"

python=$tools/torch/bin/python
ruff format --check
ruff check
"$python" -m mypy

# Without a GPU the tests simulate one target, and each of the others would cost a minute to compile.
has nvidia-smi || export WARPLOOM_TARGETS=sm90
WARPLOOM_PROFILE=dev "$python" -m pip install -q --disable-pip-version-check --no-build-isolation --force-reinstall .
"$python" -m pytest "$@"
