PYTHON ?= python3
CLOUDS ?= aws
VENV := .venv
BIN := $(VENV)/bin
PIP ?= $(BIN)/python -m pip
INSTALL := $(PIP) install --quiet --constraint constraints.txt
PYTEST := $(BIN)/pytest -q -n 4 --dist loadgroup

.PHONY: demo install test test-all lint bench check-install constraints

demo: install
	$(BIN)/hostbench demo $(ARGS)

install: $(VENV)/.installed-for-$(CLOUDS)

test: $(VENV)/.installed-dev
	$(PYTEST) --quick $(ARGS)

test-all: $(VENV)/.installed-dev
	$(PYTEST) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY='boot_suite kernel_log' picks some.
bench: $(VENV)/.installed-bench
	$(BIN)/python benchmarks/run.py $(ONLY)

check-install: $(VENV)/.installed-dev
	PYTHON=$(PYTHON) bash .ci/check-install

# Pins the newest releases that pyproject.toml allows.
constraints:
	set -e; scratch=$$(mktemp -d); $(PYTHON) -m venv $$scratch; \
	$$scratch/bin/python -m pip install --quiet '.[dev,bench]'; \
	$$scratch/bin/python -m pip list --format freeze --exclude hostbench --exclude pip \
		--exclude setuptools > constraints.txt; rm -rf $$scratch

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("hostbench needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.installed-for-$(CLOUDS): pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable '.[$(CLOUDS)]'
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(VENV)/pyvenv.cfg
	$(INSTALL) --editable '.[dev]'
	touch $(VENV)/.installed-for-aws $@

$(VENV)/.installed-bench: $(VENV)/.installed-dev
	$(INSTALL) --editable '.[dev,bench]'
	touch $@
