# Each target does its own set-up. Pass arguments on with ARGS, as in `make demo ARGS="--seconds 20"`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint requirements.lock --editable

.PHONY: demo stack test kernels lint bench lock servers

demo: .venv/has-product
	$(BIN)/hnstream demo $(ARGS)

stack: .venv/has-product servers
	$(BIN)/python -m scripts.stack $(ARGS)

test: kernels servers
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

kernels: .venv/has-dev
	$(BIN)/python -m compileall -q hnstream
	$(BIN)/python -c "from hnstream.daemon.kernels import load_kernels; load_kernels()"

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench servers
	$(BIN)/python -m benchmarks.$(or $(ARGS),accuracy)

lock:
	uv pip compile --quiet --upgrade --universal --python-version 3.15 --all-extras --no-header \
		--no-annotate pyproject.toml --output-file requirements.lock

servers:
	@scripts/fetch-servers

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-product: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/has-%: pyproject.toml requirements.lock | $(BIN)/pip
	$(INSTALL) ".[$*]"
	@touch $@
