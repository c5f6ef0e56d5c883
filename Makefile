PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/.venv/bin:$(PATH):$(CURDIR)/.tools/redis/bin

.PHONY: test faults compat environments demo lint bench chaos matrix server prometheus

# These wait out failovers and slow links, or keep a processor busy for seconds.
FAULTS := tests/test_chaos.py tests/drivers/test_signals.py \
	$(foreach name,cluster replicas trust slow_links slow_connecting,tests/transport/test_$(name).py)

test: .venv/dev server
	$(BIN)/pytest -n 5 $(addprefix --ignore=,$(FAULTS)) $(ARGS)

faults: .venv/dev server
	$(BIN)/pytest -n 4 $(FAULTS) $(ARGS)

compat: .tools/released/installed .venv/dev server
	$(BIN)/pytest -n 4 tests/compat $(ARGS)

environments: .venv/environments server prometheus
	$(BIN)/pytest -n 4 tests/environments $(ARGS)
	$(BIN)/pytest -n 4 --trio tests/api tests/locks tests/cache tests/jobs tests/quorum \
		tests/transport/test_servers.py tests/transport/test_cluster.py

demo: .venv/base
	$(BIN)/redislock demo

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	sh scripts/lint-lua.sh

bench: .venv/bench server
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/dev server $(if $(findstring released,$(ARGS)),.tools/released/installed)
	$(BIN)/python -m tests.chaos $(ARGS)

matrix:
	sh scripts/matrix.sh $(ARGS)

server:
	@sh scripts/install-server.sh

prometheus:
	@sh scripts/install-prometheus.sh

.tools/released/installed: scripts/install-released.sh
	PYTHON=$(PYTHON) sh scripts/install-released.sh

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[testing]'
	@touch $@

.venv/dev .venv/bench .venv/environments: .venv/base
	$(BIN)/pip install --quiet --editable '.[$(@F)]'
	@touch $@
