# Each target first installs what is missing. WARPLOOM_TARGETS=sm90,sm80 narrows what is compiled.
.PHONY: run test test-python wheel llvm python-tools torch

# Compiles the example kernels, and runs one on the GPU or else on the simulator.
run: llvm
	@scripts/with-tools.sh scripts/run-examples.sh

test: llvm python-tools torch
	@scripts/with-tools.sh scripts/test.sh

test-python: llvm python-tools torch
	@scripts/with-tools.sh scripts/install-package.sh
	@scripts/with-tools.sh scripts/test-python.sh

wheel: llvm python-tools
	@scripts/with-tools.sh python -m pip wheel --disable-pip-version-check --verbose --wheel-dir dist .

llvm:
	@scripts/install-llvm.sh

python-tools:
	@scripts/install-python-tools.sh

torch: python-tools
	@scripts/install-torch.sh
