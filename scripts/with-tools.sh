#!/usr/bin/env bash
# Runs a command at the root of the repository with what is installed in .tools: scripts/with-tools.sh cargo build
source "$(dirname "$0")/common.sh"

export PATH=$tools/venv/bin:$PATH
if [[ -z ${LLVM_SYS_221_PREFIX:-} && -e $tools/llvm/ready ]]; then
    export LLVM_SYS_221_PREFIX=$tools/llvm
    # conda's LLVM needs conda's C++ library at run time.
    rpath=-Clink-arg=-Wl,-rpath,$tools/llvm/lib
    export RUSTFLAGS="${RUSTFLAGS:-} $rpath" RUSTDOCFLAGS="${RUSTDOCFLAGS:-} $rpath"
fi
exec "$@"
