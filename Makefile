VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint

PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

demo: $(VENV)/.product
	$(BIN)/pytest claims/lab_mouth -q

test: $(VENV)/.tools
	$(PYTEST) -m "not (download or lab or slow)"

test-slow: $(VENV)/.tools
	$(PYTEST) -m "slow and not (download or lab)"

lint: $(VENV)/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	python3 -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.tools: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@ $(VENV)/.product
