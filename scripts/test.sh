#!/usr/bin/env bash
# Checks formatting, then runs every test that build-tests.sh built.
source "$(dirname "$0")/common.sh"

cargo fmt --all --check
# The example crates are outside the workspace.
rustfmt --check --edition 2024 examples/embedded/{build.rs,src/lib.rs,src/bin/*.rs} examples/exported/src/main.rs

# Tests on a GPU must neither read nor change the user's tuning results.
export WARPLOOM_TUNING=$PWD/target/tuning
cargo_test=(cargo test "${test_selection[@]}" --no-fail-fast)

# Each of these jobs would leave cores idle at times, so they all run at once.
declare -A jobs
start() {
    "${@:2}" >"target/$1-tests.log" 2>&1 &
    jobs[$1]=$!
}
start python scripts/test-python.sh
start packaging "${cargo_test[@]}" --test embedding outside::
# It can use every core to its end, so it goes last.
start ptxas nice -n 19 "${cargo_test[@]}" --test assembly ptxas::
# Tests that read the vectors live in modules called `golden`, and are ignored by default.
if [[ -n ${WARPLOOM_VECTORS:-} ]]; then
    start golden "${cargo_test[@]}" --tests -- --ignored golden::
fi

failed=()
"${cargo_test[@]}" -- --skip outside::everything --skip ptxas::every_module || failed+=(Rust)
for job in "${!jobs[@]}"; do
    wait "${jobs[$job]}" || failed+=("$job")
    cat "target/$job-tests.log"
done
((${#failed[@]} == 0)) || fail "These tests failed: ${failed[*]}"
