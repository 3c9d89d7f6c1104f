# Each target sets up what it needs, in .venv. It takes Python 3.11 or later: make test PYTHON=python3.13
PYTHON ?= python3
VENV := .venv
INSTALL = -m pip install --quiet --disable-pip-version-check

.PHONY: run test lint bench clean

run: $(VENV)/.installed  ## Start the service on examples/jobs.json
	@PATH="$(abspath $(VENV))/bin:$$PATH" sh examples/run.sh

test: $(VENV)/.developing  ## Run the tests. Those that need PostgreSQL, Chromium or Hermes skip where it is absent
	TEST_HERMES_ENV="$${TEST_HERMES_ENV:-.venv-hermes}" $(VENV)/bin/pytest -q -n 2 $(ARGS)

lint: $(VENV)/.developing
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

bench: $(VENV)/.developing .venv-hermes/.installed .venv-peers/.installed  ## Print the table of docs/speed.md
	env -u PYTHONDONTWRITEBYTECODE TEST_HERMES_ENV=.venv-hermes BENCH_PEERS_ENV=.venv-peers \
		$(VENV)/bin/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv .venv-hermes .venv-peers .demo

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hermes-es needs Python 3.11 or later; set PYTHON")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python $(INSTALL) -c constraints.txt -e .
	@touch $@

$(VENV)/.developing: $(VENV)/.installed
	$(VENV)/bin/python $(INSTALL) -c constraints.txt -e '.[dev]'
	@touch $@

# Hermes pins other versions of our libraries, so it and the other peers have environments of their own.
.venv-hermes/.installed:
	$(PYTHON) -m venv .venv-hermes
	.venv-hermes/bin/python $(INSTALL) hermes-agent==0.19.0 aiohttp
	@touch $@

.venv-peers/.installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python $(INSTALL) -r $<
	@touch $@
