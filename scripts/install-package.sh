#!/usr/bin/env bash
# Installs a quickly built wheel beside PyTorch, for the Python tests.
source "$(dirname "$0")/common.sh"

# Without a GPU the tests simulate two targets, and each of the others would cost a minute to compile.
has nvidia-smi || export WARPLOOM_TARGETS=sm80,sm90
WARPLOOM_PROFILE=dev "$tools/torch/bin/python" -m pip install -q --disable-pip-version-check --no-build-isolation --force-reinstall .
