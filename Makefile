# Every target sets up what it needs. uv picks the interpreter that .python-version names.
VENV ?= .venv
BIN := $(VENV)/bin
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
# Most tests spend longer compiling than running. Those marked `optimised` undo this setting.
PYTEST := JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8 \
	--dist worksteal

# Python then compiles just the modules that are imported, and each only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-install lint docs notebooks benchmark

demo: $(VENV)/.package
	$(BIN)/bayesirl demo

test: $(VENV)/.tools
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.tools
	$(PYTEST) -m slow

test-install: | $(UV)
	bash tests/install.sh $(abspath $(UV))

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: $(VENV)/.tools
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	cp site/README.html site/index.html

notebooks: $(VENV)/.tools
	PATH="$(abspath $(BIN)):$$PATH" jupyter execute --inplace notebooks/*.ipynb

benchmark: $(VENV)/.package
	$(BIN)/python benchmarks/run.py $(CASES)

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

$(VENV)/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet $(VENV)

$(VENV)/.package: pyproject.toml | $(VENV)/pyvenv.cfg $(UV)
	$(UV) pip install --quiet --python $(BIN)/python -e .
	touch $@

$(VENV)/.tools: pyproject.toml | $(VENV)/pyvenv.cfg $(UV)
	$(UV) pip install --quiet --python $(BIN)/python -e '.[dev]'
	touch $@
