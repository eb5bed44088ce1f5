# Each target sets up what it needs. `make serve ARGS="google/recurrentgemma-2b-it"` passes flags.
PYTHON ?= python3
BIN := .venv/bin
PACKAGE := pyproject.toml setup.py constraints.txt $(shell find griffin_serve/kernels/cpu -type f)
# libtpu asks a cloud metadata address when it starts, so it gets a network with nothing on it.
ISOLATED := unshare --map-root-user --net \
	env TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu ALLOW_MULTIPLE_LIBTPU_LOAD=1

.PHONY: serve test test-tpu test-install test-native test-trained lint bench compare demo

serve: .venv/.serve
	$(BIN)/griffin-serve serve $(ARGS)

test: .venv/.dev .venv-oracle/.ready
	$(BIN)/pytest $(ARGS)

test-tpu: .venv-tpu/.ready
	$(ISOLATED) .venv-tpu/bin/pytest tests/slow/test_tpu_compile.py $(ARGS)

test-trained: .venv-oracle/.ready
test-install test-native test-trained: test-%: .venv/.dev
	$(BIN)/pytest tests/slow/test_$*.py $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.machine_limits $(ARGS)

compare: .venv/.serve .venv-oracle/.ready
	.venv-oracle/bin/python -m benchmarks.compare_transformers "$(MODEL)" \
		--server-python $(BIN)/python $(ARGS)

demo: .venv/.dev
	$(BIN)/python -m models.corpus
	$(BIN)/python -m models.train $(ARGS)

.PRECIOUS: %/pyvenv.cfg
%/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Python 3.11 or newer is needed. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $*

.venv/.serve: $(PACKAGE) | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.dev: $(PACKAGE) | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.serve

# Apart, because the oracles need older libraries, and the server must work without torch.
.venv-oracle/.ready: tests/oracle-requirements.txt | .venv-oracle/pyvenv.cfg
	.venv-oracle/bin/pip install --quiet --requirement $<
	touch $@

# Apart, so that nothing but the isolated test can load libtpu.
.venv-tpu/.ready: pyproject.toml constraints.txt | .venv-tpu/pyvenv.cfg
	.venv-tpu/bin/pip install --quiet --constraint constraints.txt '.[tpu]' pytest hypothesis
	touch $@
