#!/usr/bin/env bash
# Builds the Rust tests, and from the same build installs a wheel beside PyTorch for the Python tests.
source "$(dirname "$0")/common.sh"

# Only the wheel needs PyTorch, which takes minutes to arrive.
scripts/install-torch.sh &
torch=$!
trap wait EXIT
scripts/install-llvm.sh
scripts/with-tools.sh cargo build "${test_selection[@]}" --profile test --lib --bins --tests
wait $torch
WARPLOOM_PROFILE=test scripts/with-tools.sh "$tools/torch/bin/python" -m pip install -q --disable-pip-version-check \
    --no-build-isolation --force-reinstall .
