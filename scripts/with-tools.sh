#!/usr/bin/env bash
# Runs a command at the root of the repository with what is installed in .tools: scripts/with-tools.sh cargo build
source "$(dirname "$0")/common.sh"

export PATH=$tools/venv/bin:$PATH
if [[ -z ${LLVM_SYS_221_PREFIX:-} && -e $tools/llvm/ready ]]; then
    export LLVM_SYS_221_PREFIX=$tools/llvm
    # conda's LLVM needs conda's C++ library at run time. The encoded form allows spaces in the path.
    read -ra flags <<<"${RUSTFLAGS:-}"
    flags+=("-Clink-arg=-Wl,-rpath,$tools/llvm/lib")
    CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f' && echo "${flags[*]}")
    export CARGO_ENCODED_RUSTFLAGS CARGO_ENCODED_RUSTDOCFLAGS=${flags[-1]}
fi
exec "$@"
