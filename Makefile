# Each target first installs what is missing. WARPLOOM_TARGETS=sm90,sm80 narrows what is compiled.
.PHONY: run test test-python test-build wheel llvm python-tools torch

# Compiles the example kernels, and runs one on the GPU or else on the simulator.
run: llvm
	@scripts/with-tools.sh scripts/run-examples.sh

test: test-build
	@scripts/with-tools.sh scripts/test.sh

test-python: test-build
	@scripts/with-tools.sh scripts/test-python.sh

# Clippy is the compiler of the tests. A pass of its own would build the compiler and the stock kernels again.
test test-build: export CARGO_BUILD_RUSTC_WORKSPACE_WRAPPER = clippy-driver
test test-build: export CARGO_BUILD_WARNINGS = deny
test-build: python-tools
	@scripts/build-tests.sh

wheel: llvm python-tools
	@scripts/with-tools.sh python -m pip wheel --disable-pip-version-check --verbose --wheel-dir dist .

llvm:
	@scripts/install-llvm.sh

python-tools:
	@scripts/install-python-tools.sh

torch: python-tools
	@scripts/install-torch.sh
