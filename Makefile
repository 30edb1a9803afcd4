# Every path is relative, so the checkout's own may hold spaces.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin

.DEFAULT_GOAL := help
.PHONY: help demo test lint format bench shell p4 traces lock demo-env dev-env

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-8s %s\n", $$1, $$2 }' Makefile

demo: demo-env ## Train two jobs through one switch that has too few slots for both
	@$(BIN)/python examples/demo.py $(ARGS)

test: dev-env ## Run the tests, and list what was skipped and why (ARGS= goes to pytest)
	$(BIN)/python -m pytest $(ARGS)

lint: dev-env ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: dev-env ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

bench: dev-env ## Time all-reduce beside Gloo (ARGS= goes to netsum bench)
	$(BIN)/netsum bench --against gloo $(ARGS)

shell: demo-env ## Attach p4runtime-shell, read-only, to the running switch (ARGS=--help)
	@tools/p4runtime-shell $(ARGS)

p4: demo-env ## Recompile the data plane with the p4c on PATH
	$(BIN)/python -m netsum_pipelines.compile

traces: dev-env ## Record the parity traces again from BMv2, after a change to the P4
	$(BIN)/python -m netsum_pipelines.compile --if-stale
	PYTHONPATH=tests $(BIN)/python -m parity.record

lock: ## Update requirements.lock from pyproject.toml (needs uv; ARGS=--upgrade)
	tools/lock $(ARGS)

demo-env:
	@tools/setup-venv demo

dev-env:
	@tools/setup-venv demo,dev,torch
