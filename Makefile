PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run setup test test-slow test-long test-install test-cluster test-torch test-oldest gpu-check offline-kit lint format docs bench

run: $(READY)
	$(BIN)/snakemake --cores all

setup: $(READY)

test: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m "not (slow or oldest or install or cluster or gpu)"

test-slow: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal --durations 40 -m "slow and not long"

test-long: $(READY)
	$(BIN)/pytest -n 2 --dist worksteal -m long

test-install: $(READY)
	$(BIN)/pytest -m install

# The oldest Python and torch that a user's script may have. It needs micromamba, since PyPI has no CPU build.
test-oldest: $(READY) $(VENV)/oldest/bin/python
	$(BIN)/pytest -m oldest

$(VENV)/oldest/bin/python: | $(READY)
	micromamba create --yes --quiet --prefix $(CURDIR)/$(VENV)/oldest --channel conda-forge python=3.9 'pytorch=2.3.*=cpu_generic*'

# The oldest and the newest torch that pyproject.toml allows. Each is a CUDA build of about 6 GB, so CI leaves them out.
TORCHES ?= 2.11.0 2.14.1
TESTS ?= -m "not (oldest or install or cluster or gpu)"
test-torch: $(TORCHES:%=$(VENV)/torch-%/.ready)
	status=0; for version in $(TORCHES); do \
		$(VENV)/torch-$$version/bin/python -m pytest -n 2 --dist worksteal $(TESTS) || status=1; \
	done; exit $$status

# Its own torch, before all else that is installed.
$(VENV)/torch-%/.ready: | $(READY)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==$*
	ln -sfn ../oracles $(@D)/oracles
	for site in $(@D)/lib/python*/site-packages; do \
		echo "import site; site.addsitedir('$$(echo $(CURDIR)/$(VENV)/lib/python*/site-packages)')" > $$site/stepbench.pth; \
	done
	touch $@

# `make gpu-check PART=scripts` runs the parts with that word in their name. It adds its results and figures to gpu-check.txt.
gpu-check: $(READY)
	$(BIN)/python tests/integration/gpu/check.py $(PART)

# `make offline-kit PY=3.12` builds dist/offline-kit, for a machine that has torch and no network.
offline-kit: $(READY)
	$(BIN)/python offline/build.py --python="$(PY)" $(MACHINE:%=--machine=%) --with $(WITH)

# Needs root, and Debian's slurm-wlm, munge and openssh-server. It writes /etc/slurm/slurm.conf if there is none.
test-cluster: $(READY)
	STEPBENCH_CLUSTER_TESTS=1 $(BIN)/pytest -m cluster

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow

# Rewrites the manual's tables of settings and of columns, and the schema of `--json`.
docs: $(READY)
	PYTHONPATH=tests/support $(BIN)/python tests/unit/test_docs.py

# `make bench ONLY=resume` runs the benchmarks with that word in their name.
bench: $(READY)
	$(BIN)/python tests/benchmarks/run.py $(ONLY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@# A test oracle, whose torchvision would tie us to one build of torch. On the path it would break `accelerate`.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --upgrade --target $(VENV)/oracles timm
	$(BIN)/python -m compileall -q workflow/stepbench
	touch $@
