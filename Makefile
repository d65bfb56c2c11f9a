PYTHON ?= python3
BIN := .venv/bin

.PHONY: help install run run-cifar test test-slow lint gpu-check docs

help: ## List these targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile

install: .venv/.installed ## Create .venv and install convsmith with every extra

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	@touch $@

run: install ## Train a bottleneck PyramidNet on the digits; add overrides with ARGS="..."
	$(BIN)/python -m src.run model=pyramidnet_bottleneck data=digits $(ARGS)

run-cifar: install ## Train pyramidnet_fast on CIFAR-10, which it downloads
	$(BIN)/python -m src.run model=pyramidnet_fast $(ARGS)

test: install ## Run the tests
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(ARGS)

test-slow: install ## Run the long soaks
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -m slow $(ARGS)

lint: install ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: install ## Check a GPU's values and speed, and write gpu-check.txt
	$(BIN)/python tests/cuda/gpu_check.py

docs: install ## Regenerate docs/keys.md and the table of docs/networks.md
	$(BIN)/python docs/generate.py
