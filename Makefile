PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint contract postgres bench soak generate package clean

demo: .venv/has-core
	@$(BIN)/hived-memory demo

test: .venv/has-test
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/has-lint .venv/has-bench
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_wire.py --check
	$(BIN)/python scripts/check_import_boundary.py

# Against HIVED_MEMORY_CONTRACT_ENDPOINT if it is set: see docs/stub.md.
contract: .venv/has-test
	$(BIN)/pytest tests/contract tests/behaviour $(ARGS)

# Starts a PostgreSQL with pgvector, from PATH or POSTGRES_BIN: see docs/search.md.
postgres: .venv/has-bench
	$(BIN)/pytest tests/postgres/search.py $(ARGS)

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/has-test
	$(BIN)/python -m tests.soak $(ARGS)

generate: .venv/has-lint
	$(BIN)/python scripts/generate_wire.py

package:
	PYTHON=$(PYTHON) scripts/check_install.sh

clean:
	rm -rf .venv

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/has-%
.venv/has-core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
