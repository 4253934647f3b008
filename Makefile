PYTHON ?= python3
BIN := .venv/bin
UV := $(or $(shell command -v uv),.venv/uv/bin/uv)
INSTALL := $(UV) pip install --quiet --python .venv --compile-bytecode \
	--constraints constraints.txt --editable

.PHONY: run test test-cluster lint upgrade

run: .venv/installed
	$(BIN)/raysearch search demo

test: .venv/installed-for-tests
	$(BIN)/pytest --ignore tests/cluster

# Faults on real Ray nodes, and ray submit over ssh. Needs root, openssh-server, rsync and iproute2.
test-cluster: .venv/installed-for-tests
	$(BIN)/pytest tests/cluster

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pin the latest release of every dependency.
upgrade: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --all-extras --no-annotate \
		--python "$$(cat .python-version)" \
		--custom-compile-command "make upgrade" --output-file constraints.txt pyproject.toml

# From /, because pyenv's python3 fails in this directory unless it has the version in .python-version.
.venv/uv/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv/uv"
	.venv/uv/bin/pip install --quiet --constraint constraints.txt uv

# uv finds or fetches the interpreter that .python-version names.
.venv/installed: .python-version pyproject.toml constraints.txt | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(INSTALL) .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) ".[test]"
	touch $@
