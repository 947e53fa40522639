.PHONY: test-gpu bench-gpu

# An extension that was built in the tree needs no installing.
GPU_PYTHON = $$(test -f python/bregma/_core.abi3.so && echo env PYTHONPATH=python:$$PYTHONPATH) $(PYTHON)
# Without a card the kernels are compiled and emulated. GPU_BACKEND=cuda makes that an error.
GPU_BACKEND ?= $$($(GPU_PYTHON) tests/gpu/devices.py)

test-gpu: setup
	$(call install,gpu-test)
	@$(GPU_PYTHON) -m pytest tests/backend tests/gpu --backend $(GPU_BACKEND)

bench-gpu: setup
	$(call install,gpu-bench)
	@$(GPU_PYTHON) benches/gpu.py $(BENCH)
