#!/usr/bin/env bash
# Checks formatting and lints, then runs every test.
source "$(dirname "$0")/common.sh"

cargo fmt --all --check
cargo clippy --locked --workspace --all-targets -- -D warnings

mapfile -t python_files < <(find . \( -name '.?*' -o -name target -o -name dist \) -prune -o -name '*.py' -print)
if ((${#python_files[@]})); then
    ruff format --check "${python_files[@]}"
    ruff check "${python_files[@]}"
    mypy --strict "${python_files[@]}"
fi

# Tests on a GPU must neither read nor change the user's tuning results.
export WARPLOOM_TUNING=$PWD/target/tuning
cargo test --locked --workspace --no-fail-fast
# Tests that read the vectors live in modules called `golden`, and are ignored by default.
if [[ -n ${WARPLOOM_VECTORS:-} ]]; then
    cargo test --locked --workspace --no-fail-fast --tests -- --ignored golden::
fi
