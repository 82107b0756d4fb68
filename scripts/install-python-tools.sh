#!/usr/bin/env bash
# Installs the tools that the tests take from PyPI into .tools/venv.
source "$(dirname "$0")/common.sh"

venv=$tools/venv
requirements=scripts/requirements.txt
cmp -s $requirements "$venv/requirements.txt" && exit

python3 -c 'import ensurepip' 2>/dev/null || apt_install python3-venv ||
    fail "Python 3 with its venv module is missing. On Debian or Ubuntu, install the package python3-venv."
echo "Installing ptxas and ruff into .tools/venv" >&2
python3 -m venv --clear "$venv"
# NVIDIA's programs need none of the libraries that their packages depend on.
grep '^nvidia' $requirements | xargs "$venv/bin/python" -m pip install -q --disable-pip-version-check --no-deps
grep '^[a-z]' $requirements | grep -v '^nvidia' | xargs "$venv/bin/python" -m pip install -q --disable-pip-version-check
(cd "$venv/bin" && ln -s ../lib/python*/site-packages/nvidia/cu13/bin/{ptxas,cuobjdump,nvdisasm} .)
cp $requirements "$venv/requirements.txt"
