PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-long test-references lint reference docs figures gpu-check cuda-compiler gpu-compile-check tpu-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	$(BIN)/python -m compileall -q wideattn launch
	touch $@

demo: install
	$(BIN)/wideattn compare hops-tiny

test: install
	$(BIN)/pytest -n 2 --dist loadfile

# PyTorch comes last: once it is installed, tensorboardX imports it into every process that trains.
test-slow: test-long test-references

test-long: install
	$(BIN)/pytest -n 2 --dist loadfile -m "slow and not references"

test-references: install
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev,references]"
	$(BIN)/pytest -n 2 -m references

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: install
	PYTHONPATH=. $(BIN)/python docs/reference/generate.py

docs: install
	$(BIN)/zensical build --clean --strict

figures: install
	$(BIN)/python experiments/figures.py

gpu-check: install
	$(BIN)/pip install --quiet -c constraints.txt -e ".[cuda]" torch
	$(BIN)/wideattn check-device --platform gpu
	mkdir -p results
	$(BIN)/python experiments/benchmark.py results/benchmark-gpu.csv
	$(BIN)/wideattn compare demo --out results/gpu-check --rerun "*" --set mesh.platform=gpu --set seeds=0

# The GPU's compiler gets an environment of its own, so that .venv stays a CPU's for benchmarks.
.venv-cuda/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-cuda
	.venv-cuda/bin/pip install --quiet -c constraints.txt -e ".[cuda-compiler]" pytest pytest-xdist
	touch $@

cuda-compiler: .venv-cuda/installed

gpu-compile-check: cuda-compiler
	.venv-cuda/bin/pytest -n 2 -m slow tests/profiling/test_gpu_compiler.py

# Compiles for a TPU, and needs none. Only Linux has the compiler, and not every index serves it.
tpu-check: install
	$(BIN)/pip install --quiet -c constraints.txt -e ".[tpu]"
	$(BIN)/pytest -m slow tests/profiling/test_target.py
