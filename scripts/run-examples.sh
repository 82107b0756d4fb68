#!/usr/bin/env bash
# Compiles the example kernels, then runs one and compares it with the interpreter.
source "$(dirname "$0")/common.sh"

# The examples need none of the stock operators, which would be compiled for every target.
selection=(--locked -p warploom --no-default-features)

warploom() {
    echo "\$ warploom $*"
    cargo run -q "${selection[@]}" -- "$@"
    echo
}

cargo build "${selection[@]}"
for file in examples/kernels/*.tile; do
    grep -q '^kernel ' "$file" || continue
    warploom build "$file" --target sm90 -o "target/bundles/$(basename "$file" .tile)"
done
warploom run examples/kernels/linear_gelu.tile --size M=200,N=328,K=264 --set T=bf16
