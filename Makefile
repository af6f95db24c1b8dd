PYTHON ?= python3
BIN := .venv/bin
# uv creates the environment. If it is not on the PATH, pip installs it under .tools.
UV := $(or $(shell command -v uv),.tools/uv/bin/uv)
# Without bytecode, each process that imports torch would compile it again if it cannot write a cache.
PIP := $(UV) pip install --quiet --compile-bytecode --python .venv --only-binary :all:
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal
PYTHON_VERSION := $(shell cat .python-version)
# The tests that depend on the version of transformers.
HF_TESTS := $(addprefix tests/,modeling tokenization training inference)

.PHONY: demo test lint docs lock test-full test-versions benchmarks pretrained results

.tools/uv/bin/uv:
	@$(PYTHON) -m venv .tools/uv && .tools/uv/bin/pip install --quiet --only-binary :all: uv || \
		{ echo "error: cannot install uv with '$(PYTHON)'. Install Python $(PYTHON_VERSION) with venv and pip, or install uv." >&2; exit 1; }

.venv/.installed: pyproject.toml setup.py requirements.lock .python-version | $(UV)
	@$(UV) venv --quiet --clear --python $(PYTHON_VERSION) .venv || \
		{ echo "error: jettok needs Python $(PYTHON_VERSION). Install it so that python$(PYTHON_VERSION) is on the PATH, and run make again." >&2; exit 1; }
	@echo "Installing the libraries into .venv. torch is a download of several GB."
	$(PIP) --requirement requirements.lock
	$(UV) pip install --quiet --python .venv --no-deps --editable .
	touch $@

# Pins the latest release of each library. Unlike uv.lock, this format names no registry.
lock: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate --python-version $(PYTHON_VERSION) \
		--extra dev pyproject.toml --output-file requirements.lock

demo: .venv/.installed
	$(BIN)/jettok demo --out demo

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	$(PYTEST)

# Any warning, such as a broken link, fails the build. Open build/docs/index.html.
docs: .venv/.installed
	$(PIP) --constraint requirements.lock --requirement pyproject.toml --extra docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

.tools/delphes:
	micromamba create --yes --quiet --prefix $(abspath $@) --channel conda-forge delphes

# GPU images have Python 3.12 and transformers 5.17. That release goes ahead of .venv on the path, with its own Hub
# client, which lacks the pytest plugin that the one in .venv declares.
test-versions: .venv/.installed
	$(BIN)/pytest tests/test_packaging.py -k python_3_12
	rm -rf .tools/transformers-5.17
	$(PIP) --target .tools/transformers-5.17 transformers==5.17.0 $$(grep '^numpy==' requirements.lock)
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH=$(abspath .tools/transformers-5.17) $(PYTEST) -p xdist.plugin $(HF_TESTS)

# weaver-core's model needs only torch; the rest of that package would bring many more libraries.
benchmarks: .venv/.installed .tools/delphes
	$(PIP) --constraint requirements.lock grain llguidance
	$(PIP) --constraint requirements.lock --no-deps weaver-core
	PATH="$$PATH:$(abspath .tools/delphes/bin)" $(BIN)/python -m benchmarks

test-full: lint .tools/delphes
	PATH="$$PATH:$(abspath .tools/delphes/bin)" $(PYTEST) --full
	$(MAKE) test-versions

RUNS ?= runs
MINUTES ?= 480
JETTOK := PATH="$$PATH:$(abspath .tools/delphes/bin)" $(BIN)/jettok

# Simulates jets for several detectors while it trains, on a CPU or a GPU. It resumes, and ends in $(RUNS)/pretrained/small.
pretrained: .venv/.installed
	$(BIN)/python -m scripts.pretraining.train $(RUNS)/pretrained --minutes $(MINUTES) --init hub_configs/pretrained
	$(BIN)/python -m scripts.pretraining.fit_refinement $(RUNS)/pretrained/small $(RUNS)/pretrained/pool/validation

CARDS := .tools/delphes/cards
SAMPLES := reference atlas cms idea
SIMULATE := $(JETTOK) simulate --detector delphes

# The shipped checkpoint's scores, as one table. Every step resumes.
results: .venv/.installed .tools/delphes
	$(SIMULATE) --out $(RUNS)/data/reference --jets 5000 --seed 1000
	$(SIMULATE) --out $(RUNS)/data/atlas --jets 1500 --seed 1003 --card $(CARDS)/delphes_card_ATLAS.tcl
	$(SIMULATE) --out $(RUNS)/data/cms --jets 1500 --seed 1004 --card $(CARDS)/delphes_card_CMS.tcl
	$(SIMULATE) --out $(RUNS)/data/idea --jets 1500 --seed 1005 --card $(CARDS)/delphes_card_IDEA.tcl \
		--process ee-qq,ee-cc,ee-bb,ee-tautau
	for sample in $(SAMPLES); do \
		$(JETTOK) evaluate $(RUNS)/data/$$sample --out $(RUNS)/results/$$sample || exit; \
	done
	$(BIN)/python scripts/tabulate_results.py $(addprefix $(RUNS)/results/,$(SAMPLES))
