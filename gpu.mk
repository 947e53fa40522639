.PHONY: test-gpu bench-gpu

# Without a card the kernels are compiled and emulated. GPU_BACKEND=cuda makes that an error.
GPU_BACKEND ?= $$($(PYTHON) tests/gpu/devices.py)

test-gpu: setup
	$(call install,gpu-test)
	$(PYTHON) -m pytest tests/backend tests/gpu --backend $(GPU_BACKEND)

bench-gpu: setup
	$(call install,gpu-test)
	$(call install,bench)
	$(PYTHON) benches/gpu.py $(BENCH)
