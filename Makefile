PYTHON ?= python3
BIN := .venv/bin

ifneq ($(shell command -v uv),)
CREATE := uv venv --quiet --python '>=3.11' .venv
INSTALL := uv pip install --quiet --compile-bytecode --python $(BIN)/python
else
CREATE := $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"Sayso needs Python 3.11 or later. Name one: make run PYTHON=python3.11")' && \
	$(PYTHON) -m venv .venv
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
endif

.PHONY: run test lint screenshots bench bench-peers soak

run: .venv/.run
	@exec $(BIN)/sayso serve --config-dir config $(ARGS)

# Cached bytecode spares each worker the compiling of every test.
test: export PYTHONDONTWRITEBYTECODE :=
test: .venv/.dev
	$(BIN)/pytest -n 4 --dist loadgroup $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

screenshots: .venv/.dev
	MANUAL_IMAGES=docs/images $(BIN)/pytest -q --basetemp="$$(mktemp -d)" tests/browser/test_tutorial.py

BENCHMARKS ?= peers footprint agent_hook streams parallel_calls prefix_cache pages changes \
	decisions search sandbox checkpoints

# Each line appears as it is printed, in a pipe too.
export PYTHONUNBUFFERED := 1

bench: $(BENCHMARKS:%=bench-%)

bench-peers: .venv/.peers
	.venv/peers/bin/python tests/benchmarks/peers.py

bench-%: .venv/.dev
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/$*.py

soak: .venv/.dev
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/kills.py sqlite
	PYTHONPATH=tests $(BIN)/python tests/benchmarks/kills.py postgres
	EFFORT=25 $(BIN)/pytest -n 2 tests/test_fuzzing.py tests/test_state_machine.py

.venv/.created:
	@test -x $(BIN)/python || { $(CREATE) || { rm -rf .venv; exit 1; }; }
	@touch $@

.venv/.run: pyproject.toml constraints.txt | .venv/.created
	@echo "Installing Sayso into .venv ..."
	@$(INSTALL) -c constraints.txt -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | .venv/.created
	@echo "Installing Sayso and its test tools into .venv ..."
	@$(INSTALL) -c constraints.txt -e '.[dev]'
	@touch $@ .venv/.run

# The peers have an environment of their own, since they pin other versions than ours.
.venv/.peers: pyproject.toml | .venv/.created
	@echo "Installing Sayso and its peers into .venv/peers ..."
	@$(BIN)/python -m venv .venv/peers
	@.venv/peers/bin/pip install --quiet --disable-pip-version-check -e '.[peers]'
	@touch $@
