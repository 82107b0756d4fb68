#!/usr/bin/env bash
# Installs PyTorch and the tools of the Python tests into .tools/torch.
source "$(dirname "$0")/common.sh"

prefix=$tools/torch
requirements=python/tests/requirements.txt
cmp -s $requirements "$prefix/requirements.txt" && exit

echo "Installing PyTorch into .tools/torch" >&2
rm -rf "$prefix"
# PyPI's PyTorch brings 4 GB of CUDA libraries, which only a GPU can use.
if has nvidia-smi || ! has micromamba ||
    ! micromamba create -y -q -p "$prefix" --override-channels -c conda-forge python=3.12 pip pytorch-cpu=2.14; then
    python3 -m venv --clear "$prefix"
fi
"$prefix/bin/python" -m pip install -q --disable-pip-version-check -r $requirements
cp $requirements "$prefix/requirements.txt"
