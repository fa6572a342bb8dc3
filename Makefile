# Each target sets up .venv first. `make run ARGS="--env transneo_pcr"` passes options to kedro run,
# and `make run EXTRAS=vcf,dask` adds optional dependencies.
PYTHON ?= python3
BIN := .venv/bin
BOOTSTRAPPED_UV := .uv/bin/uv
UV := $(or $(shell command -v uv 2>/dev/null),$(BOOTSTRAPPED_UV))
INSTALL := $(UV) pip install --quiet --python .venv --constraints requirements.lock
RUN_STAMP := .venv/installed-run$(if $(EXTRAS),-$(EXTRAS))
# Without cached bytecode, every worker and subprocess would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test mypy pytest verify bench docs lock

run: $(RUN_STAMP)
	@$(BIN)/kedro run $(ARGS)

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	@$(MAKE) --no-print-directory --jobs 2 mypy pytest

mypy: .venv/installed-dev
	$(BIN)/mypy

pytest: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 \
		--dist loadfile --no-loadscope-reorder $(ARGS)

verify: .venv/installed-dev .venv/installed-cca-zoo
	$(BIN)/pytest -m verify --capture no $(ARGS)

bench: .venv/installed-dev .venv/installed-cca-zoo
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/installed-dev
	$(BIN)/python docs/write_parameters.py
	$(BIN)/python docs/write_api_reference.py

# Moves every pin to the latest release that pyproject.toml allows.
lock: .venv/created
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate --all-extras \
		--group dev --no-emit-package omicweave pyproject.toml --output-file requirements.lock

# Runs outside the project, where pyenv would refuse a .python-version that it has not installed.
$(BOOTSTRAPPED_UV):
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv

# uv finds or downloads the interpreter that .python-version names.
.venv/created: .python-version | $(filter $(BOOTSTRAPPED_UV),$(UV))
	$(UV) venv --quiet --clear --seed .venv
	@touch $@

$(RUN_STAMP): .venv/created pyproject.toml requirements.lock
	$(INSTALL) --editable ".$(if $(EXTRAS),[$(EXTRAS)])"
	@touch $@

.venv/installed-dev: .venv/created pyproject.toml requirements.lock
	$(INSTALL) --editable ".[all]" --group dev
	@touch $@

# cca-zoo, a comparator, needs an older scikit-learn. Only its own process imports this directory.
.venv/installed-cca-zoo: .venv/created reference/cca_zoo_requirements.txt
	$(UV) pip install --quiet --python .venv --no-deps --target .venv/cca-zoo \
		--requirements reference/cca_zoo_requirements.txt
	@touch $@
