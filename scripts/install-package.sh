#!/usr/bin/env bash
# Installs a wheel beside PyTorch, for the Python tests. It is built together with the Rust tests.
source "$(dirname "$0")/common.sh"

WARPLOOM_PROFILE=test "$tools/torch/bin/python" -m pip install -q --disable-pip-version-check --no-build-isolation --force-reinstall .
