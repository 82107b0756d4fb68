#!/usr/bin/env bash
# Installs the latest PyTorch and the tools of the Python tests into .tools/torch, and a PyTorch for CUDA 12 beside it.
source "$(dirname "$0")/common.sh"

prefix=$tools/torch
requirements=(python/tests/requirements.txt python/tests/requirements-cuda12.txt)
cat "${requirements[@]}" | cmp -s - "$prefix/requirements.txt" && exit

echo "Installing two releases of PyTorch, 11 GB in all, into .tools/torch" >&2
python3 -m venv --clear "$prefix"
install=("$prefix/bin/python" -m pip install -q --disable-pip-version-check --no-compile)
# Unpacking keeps one core busy.
"${install[@]}" -r "${requirements[1]}" --target "$prefix/cuda12" &
"${install[@]}" -r "${requirements[0]}"
wait $!
cat "${requirements[@]}" >"$prefix/requirements.txt"
