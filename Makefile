# Every path is relative, so the checkout's own may hold spaces.
PYTHON ?= python3
export PYTHON
BIN := .venv/bin
# A worker takes whole files, in order, so their fixtures are made once. ARGS=-n0 turns this off.
PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# A flag and a variable's value as one word, if the variable is set.
given = $${$(2):+$(1) "$$$(2)"}

# `sudo make testbed` leaves nothing of root's in the user's checkout.
ifdef SUDO_UID
ifeq ($(shell id -u):$(shell stat -c %u .),0:$(SUDO_UID))
AS_OWNER := sudo -H -u '\#$(SUDO_UID)' env PYTHON="$$PYTHON"
export PYTHONDONTWRITEBYTECODE := 1
endif
endif

.DEFAULT_GOAL := help
.PHONY: help screenshot demo testbed testbed-demo testbed-env test pytorch-suite test-pytorch model fuzz flips soak lint format bench shell p4 tofino tofino-parity tofino-traces traces lock demo-env dev-env

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  make %-14s %s\n", $$1, $$2 }' Makefile

demo: demo-env ## Train two jobs through one switch that has too few slots for both
	@$(BIN)/python examples/demo.py $(ARGS)

testbed: testbed-env ## Mininet, a switch and the controller (TOPO= SWITCH= POLICY= SLOTS= ARGS=)
	@$(BIN)/netsum testbed $(call given,,TOPO) $(call given,--switch,SWITCH) \
		$(call given,--policy,POLICY) $(call given,--slots,SLOTS) $(ARGS)

testbed-demo: testbed-env ## Two Scapy jobs in Mininet, and a change of policy (SWITCH= ARGS=)
	@$(BIN)/python examples/testbed_demo.py $(call given,--switch,SWITCH) $(ARGS)

# Without bytecode, each of the hundreds of processes that the tests start compiles netsum again.
test: dev-env ## Run the tests, and list what was skipped and why (ARGS= goes to pytest)
	MAKEFLAGS= ARGS= PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest $(PARALLEL) $(ARGS)

pytorch-suite: dev-env ## Run PyTorch's own tests of a backend on Gloo and netsum (ARGS=--help)
	PYTHONPATH=tests PYTHONDONTWRITEBYTECODE= $(BIN)/python -m hostlib.pytorch.suite $(ARGS)

test-pytorch: dev-env ## Test the backend on the oldest and the newest PyTorch (TORCH= ARGS=)
	for release in $${TORCH:-2.5.1 2.14.1}; do tools/test-pytorch $$release $(ARGS) || exit; done

model: ## Check the protocol with Spin (ARGS=--help)
	@"$$PYTHON" -m model $(ARGS)

fuzz: dev-env ## Fuzz the packet parsers and the pipeline loader (ARGS=--help)
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

flips: dev-env ## Flip 100,000 bits in packets and registers, and count wrong sums (ARGS=--help)
	PYTHONPATH=tests $(BIN)/python -m hostlib.faults.flips $(ARGS)

soak: dev-env ## Ten minutes of dying jobs, link faults and restarts (ARGS="--seconds N")
	$(BIN)/python -m benchmarks.soak $(ARGS)

lint: dev-env ## Check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: dev-env ## Format the code and sort its imports
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

bench: dev-env ## Measure the speed targets, and rewrite docs/performance.md (ARGS=--help)
	$(BIN)/python -m benchmarks.performance $(ARGS)

shell: demo-env ## Attach p4runtime-shell, read-only, to the running switch (ARGS=--help)
	@tools/p4runtime-shell $(ARGS)

screenshot: dev-env ## Retake the picture of the live page (needs chromium)
	PYTHONPATH=tests $(BIN)/python -m controller.web.screenshot docs/images/dashboard.png

p4: demo-env ## Recompile the data plane with the p4c on PATH
	$(BIN)/python -m netsum_pipelines.compile

tofino: demo-env ## Compile for Tofino 1 and 2, and fail unless the program fits (ARGS=--help)
	@$(BIN)/python -m netsum_pipelines.tofino $(ARGS)

tofino-parity tofino-traces: export NETSUM_TOFINO_OUTPUT ?= build/tofino
tofino-parity: dev-env ## Compare the embedded switch with Intel's model of Tofino, or its traces
	PYTHONPATH=tests $(BIN)/python -m p4src.tofino.record --compile-only
	$(BIN)/python -m pytest tests/p4src/tofino/test_parity.py tests/p4src/tofino/test_driven.py $(ARGS)

tofino-traces: dev-env ## Record those traces again from the model, after a change to the P4
	PYTHONPATH=tests $(BIN)/python -m p4src.tofino.record $(ARGS)

traces: dev-env ## Record the parity traces again from BMv2, after a change to the P4
	$(BIN)/python -m netsum_pipelines.compile --if-stale
	PYTHONPATH=tests $(BIN)/python -m p4src.parity.record

lock: ## Update requirements.lock from pyproject.toml (needs uv; ARGS=--upgrade)
	tools/lock $(ARGS)

demo-env:
	@tools/setup-venv demo

testbed-env:
	@$(AS_OWNER) tools/setup-venv demo,testbed

dev-env:
	@tools/setup-venv bench,demo,dev,sim,testbed,torch
