#!/usr/bin/env bash
# Checks formatting and lints, then runs every test.
source "$(dirname "$0")/common.sh"

cargo fmt --all --check
# The example crates are outside the workspace.
rustfmt --check --edition 2024 examples/embedded/{build.rs,src/lib.rs,src/bin/*.rs} examples/exported/src/main.rs
# Lints see the same launchers whatever the targets, and clippy compiles the stock kernels anew.
WARPLOOM_TARGETS=sm86 cargo clippy --locked --workspace --all-targets -- -D warnings

scripts/install-package.sh
# The Python tests keep only one core busy, so they run beside the Rust ones.
scripts/test-python.sh >target/python-tests.log 2>&1 &
python_tests=$!
trap 'wait; cat target/python-tests.log' EXIT

# Tests on a GPU must neither read nor change the user's tuning results.
export WARPLOOM_TUNING=$PWD/target/tuning
# These are the options that the wheel was built with, so nothing is built again.
options=(--locked --workspace --features warploom/static-ffi --no-fail-fast)
cargo test "${options[@]}"
# Tests that read the vectors live in modules called `golden`, and are ignored by default.
if [[ -n ${WARPLOOM_VECTORS:-} ]]; then
    cargo test "${options[@]}" --tests -- --ignored golden::
fi
wait $python_tests
