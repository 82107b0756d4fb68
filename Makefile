# Both targets first install what is missing. WARPLOOM_TARGETS=sm90,sm80 narrows what is compiled.
.PHONY: run test llvm python-tools

# Compiles the example kernels, and runs one on the GPU or else on the simulator.
run: llvm
	@scripts/with-tools.sh scripts/run-examples.sh

test: llvm python-tools
	@scripts/with-tools.sh scripts/test.sh

llvm:
	@scripts/install-llvm.sh

python-tools:
	@scripts/install-python-tools.sh
