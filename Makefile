# Each target sets up .venv first. With PYTHON=path/to/python, nothing is installed or built.
ifeq ($(origin PYTHON),command line)
install = @true
setup:
else
PYTHON := .venv/bin/python
install = $(PYTHON) -m pip install --quiet --group $(1)
setup: python/bregma/_core.abi3.so
endif

.PHONY: setup demo test test-oldest lint soak bench figures docs

.venv/ready: pyproject.toml
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet "pip>=25.1"
	touch $@

python/bregma/_core.abi3.so: .venv/ready Cargo.toml Cargo.lock rust/Cargo.toml $(shell find rust binding -name '*.rs')
	$(call install,build)
	VIRTUAL_ENV=$(CURDIR)/.venv $(PYTHON) -m maturin develop --release --extras all
	touch $@

demo: setup
	$(PYTHON) examples/demo.py

test: setup
	$(call install,test)
	cargo test --release
	$(PYTHON) -m pytest -n auto --maxprocesses 4

# The tests of files, with the oldest version of each library that pyproject.toml allows, and no pandas.
test-oldest: setup
	python3 -m venv --without-pip target/oldest
	$(PYTHON) tests/oldest.py > target/oldest/requirements.txt
	$(PYTHON) -m pip --python target/oldest install --quiet -r target/oldest/requirements.txt --group file-test
	! target/oldest/bin/python -c "import pandas" 2> /dev/null
	PYTHONPATH=$(CURDIR)/python target/oldest/bin/python -m pytest -n 2 tests/test_files_*.py tests/test_cli.py

lint: setup
	$(call install,lint)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	cargo fmt --all --check
	cargo clippy --all-targets --features python -- -D warnings

soak: setup
	$(call install,test)
	$(PYTHON) tests/soak.py
	$(PYTHON) tests/soak_gradients.py

bench: setup
	$(call install,bench)
	$(PYTHON) -m pytest benches --ignore benches/gpu.py --benchmark-columns median,min $(BENCH)

figures: setup
	$(PYTHON) -m examples.figures

docs: setup
	$(call install,docs)
	$(PYTHON) -m mkdocs build --strict

include gpu.mk
