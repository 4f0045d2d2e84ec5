PYTHON ?= python3
VENV ?= .venv
# Most tests wait more than they compute, so there are more workers than a small machine has cores.
WORKERS ?= 9
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: kafka demo test test-quick bytecode jars lint docs fuzz soak soak-short soak-consumer soak-keys soak-streams soak-bridge soak-backlog soak-cluster pipeline bench record-streams clean

demo: $(VENV)/.runtime
	@$(BIN)/nakadipy run examples.flight_delays:FlightDelays --local examples/data/flights.jsonl.gz

test:
	@$(MAKE) --no-print-directory --jobs 2 bytecode jars
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder -m "not soak" $(ARGS)

test-quick: bytecode
	$(BIN)/python -m pytest --numprocesses 4 --quick

soak-short: bytecode
	$(BIN)/python -m pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m soak $(ARGS)

# Otherwise every worker would compile the tests, and every process that they start the package.
# If a test cannot be collected, the run itself reports it.
bytecode: $(VENV)/.dev
	@$(BIN)/python -m compileall -q nakadipy dev
	@PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --collect-only >/dev/null || true

jars: $(VENV)/.created
	@$(BIN)/python -m dev.maven dev/kafka_broker dev/schema_registry

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every build starts afresh, because Sphinx checks only the pages that it has just read.
docs: $(VENV)/.docs
	@rm -rf build/docs
	$(BIN)/python -m sphinx --quiet --fail-on-warning --conf-dir dev/docs --doctree-dir build/docs/doctrees . build/docs/site
	@echo "The manual is at build/docs/site/index.html"

fuzz: $(VENV)/.dev
	$(BIN)/python -m dev.fuzz $(ARGS)

soak: soak-consumer soak-keys soak-streams soak-bridge soak-backlog soak-cluster

soak-consumer: $(VENV)/.runtime
	$(BIN)/python -m dev.soak $(ARGS)

soak-keys: $(VENV)/.runtime
	$(BIN)/python -m dev.soak --keys --events 1000000 $(ARGS)

soak-streams: $(VENV)/.kafka
	$(BIN)/python -m dev.soak.streams $(ARGS)

soak-bridge: $(VENV)/.kafka
	$(BIN)/python -m dev.soak.bridge $(ARGS)

soak-backlog: $(VENV)/.kafka
	$(BIN)/python -m dev.soak.backlog $(ARGS)

soak-cluster: $(VENV)/.kafka
	$(BIN)/python -m dev.soak.cluster $(ARGS)

# It gets a broker of its own, unless ARGS names one with --kafka.
pipeline: $(VENV)/.kafka
	@$(if $(findstring --kafka,$(ARGS)),,$(BIN)/python -m dev.kafka_broker --light --) \
		$(BIN)/python -m examples.pipeline $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m dev.benchmarks $(ARGS)

record-streams: $(VENV)/.runtime
	$(BIN)/python -m tests.streams.differential.record

kafka: $(VENV)/.created
	$(BIN)/python -m dev.kafka_broker $(ARGS)

clean:
	rm -rf $(VENV) build dist .*_cache .hypothesis

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nakadipy needs Python 3.11 or later; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.runtime: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e .
	@touch $@

$(VENV)/.kafka: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[kafka]'
	@touch $@ $(VENV)/.runtime

$(VENV)/.dev: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/.runtime

$(VENV)/.docs: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[docs]'
	@touch $@ $(VENV)/.runtime

$(VENV)/.bench: $(VENV)/.created pyproject.toml constraints.txt
	$(INSTALL) -e '.[bench]'
	@touch $@ $(VENV)/.runtime
