# The system's Python, because the test cluster's ordinary users cannot read one under root's home.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
# Packages are compiled at their first import. Without that cache, each of the tests' many jobs would compile torch.
unexport PYTHONDONTWRITEBYTECODE
SHELL_SCRIPTS := slurm/prolog slurm/epilog slurm/task-prolog .ci/run $(wildcard scripts/*.sh packaging/*.sh examples/*.sh tests/sites/*.sh)

.PHONY: demo demo-slurm check test test-all test-sites lint tools bench deb rpm

demo: .venv/demo
	OMP_NUM_THREADS=1 profagent run -- torchrun --standalone --nproc-per-node 2 examples/train.py --plant slow-rank
	profagent status last
	@echo
	@profagent report last

demo-slurm: tools
	PYTHONPATH=tests $(BIN)/python -m cluster.demo

# The quick loop. `slow` marks the test files that start the most jobs, or a browser.
check: lint
	$(BIN)/pytest -n 3 --dist worksteal -m "not quiet and not slow and not thorough" --ignore tests/cluster --ignore tests/gpu

# Tests marked `quiet` judge a job by its timing, so they have the machine to themselves. Its neighbours can still
# disturb one, so those that fail run a second time. No other test does.
# Those marked `thorough` are slow variants of other tests, and would take CI past its 30 minutes.
test: LEFT_OUT = and not thorough
test test-all: lint
	$(BIN)/pytest -n 3 --dist worksteal -m "not quiet $(LEFT_OUT)"
	$(BIN)/pytest -m "quiet $(LEFT_OUT)" || $(BIN)/pytest -m "quiet $(LEFT_OUT)" --last-failed

# Too slow for CI. ONLY picks among the stages: guest, rare and roots.
test-sites: tools
	scripts/setup-sites.sh
	PYTHONPATH=tests $(BIN)/python -m sites $(ONLY)

lint: tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	shellcheck $(SHELL_SCRIPTS)
	cc -Wall -Wextra -Werror -fsyntax-only slurm/spank/profagent.c tests/stand_ins/nvml.c
	PYTHONPATH=tests $(BIN)/python -c 'import clockwork; clockwork.simulated()'  # Builds it, with warnings as errors.

bench: tools
	PYTHONPATH=tests $(BIN)/python benchmarks/run.py $(ONLY)

deb rpm:
	PYTHON=$(PYTHON) packaging/build.sh $@

tools:
	PYTHON=$(PYTHON) scripts/setup-tests.sh $(MAKE) --no-print-directory .venv/test

# HTA asks for all of JupyterLab and imports none of it. The cluster's users cannot write the cache, so a job fills it.
.venv/test: AFTERWARDS = $(BIN)/pip install --quiet --no-deps HolisticTraceAnalysis==0.5.0 && \
	$(BIN)/python tests/scripts/loop.py >/dev/null && $(BIN)/python -c 'import torch._dynamo, torch.distributed.run'

# Debian's Python cannot make a venv with pip until python3-venv is installed; another Python then serves.
.venv/demo .venv/test: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv || python3 -m venv --clear .venv
	$(BIN)/pip install --quiet --no-compile --editable '.[$(notdir $@)]'
	$(AFTERWARDS)
	touch $@
