PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint figures gpu-check

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/wideattn compare demo

test: install
	$(BIN)/pytest -n 2

# Only Linux has the TPU compiler, and not every package index serves it.
test-slow: install
	$(BIN)/pip install --quiet -c constraints.txt -e ".[tpu]" \
		|| echo "WARNING: no TPU compiler, so the tests that compile for a TPU are SKIPPED."
	$(BIN)/pytest -n 2 -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

figures: install
	$(BIN)/python experiments/figures.py

gpu-check: install
	$(BIN)/pip install --quiet -c constraints.txt -e ".[cuda]" torch
	$(BIN)/python experiments/kernel_check.py gpu
	mkdir -p results
	$(BIN)/python experiments/benchmark.py results/benchmark-gpu.csv
	$(BIN)/wideattn compare demo --out results/gpu-check --rerun "*" --set mesh.platform=gpu --set seeds=0
