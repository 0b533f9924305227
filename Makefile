PYTHON ?= python3
VENV ?= .venv
BENCH ?= .venv-bench
BIN := $(VENV)/bin
COMPILED := $(patsubst %.pyi,%.py,$(shell find src -name '_*.pyi')) $(shell find src -name '*.pxd')

.PHONY: demo test test-gpu kills cuts lint fuzz bench clean

demo: $(VENV)/compiled  ## record a small workload and print its summary
	rm -rf build/demo.loom
	$(BIN)/spanloom record -o build/demo.loom -- $(BIN)/python examples/pipeline.py
	$(BIN)/spanloom summary build/demo.loom

test: $(VENV)/compiled
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

test-gpu: $(VENV)/compiled
	$(BIN)/pytest tests/check_gpu.py

kills: $(VENV)/compiled  ## make kills ROUNDS=200 SEED=1
	$(BIN)/python tests/kills.py $(or $(ROUNDS),200) $(SEED)

cuts: $(VENV)/compiled  ## make cuts ROUNDS=100 SEED=1
	$(BIN)/python tests/cuts.py $(or $(ROUNDS),100) $(or $(SEED),0)

lint: $(VENV)/compiled node_modules/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	node_modules/.bin/tsc
	node_modules/.bin/biome check --error-on-warnings

fuzz: $(VENV)/compiled  ## under AddressSanitizer; make fuzz TIME=600 SEED=1 ONLY=aie
	$(BIN)/python tests/fuzz.py $(or $(TIME),1) $(or $(SEED),0) $(ONLY)

# The peers get an environment of their own, where spanloom is installed as users install it.
bench: $(BENCH)/installed  ## make bench ARGS=trace.json
	$(BENCH)/bin/pip install --quiet .
	$(BENCH)/bin/python benchmarks/run.py $(ARGS)

$(BENCH)/installed: benchmarks/requirements.txt
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --requirement $<
	touch $@

node_modules/installed: package.json
	npm install --no-package-lock --no-audit --no-fund --silent
	touch $@

clean:
	rm -rf build node_modules $(VENV) $(BENCH) src/*.egg-info
	find src -name '*.so' -delete

$(VENV)/installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'setuptools>=77' 'Cython>=3.1'
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]'
	touch $@

$(VENV)/compiled: $(VENV)/installed $(COMPILED)
	$(BIN)/python setup.py --quiet build_ext --inplace
	$(BIN)/python -m compileall -q src
	touch $@
