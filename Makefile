# Each target sets up what it needs. `make serve ARGS="google/recurrentgemma-2b-it"` passes flags.
PYTHON ?= python3
BIN := .venv/bin
PACKAGE := pyproject.toml setup.py constraints.txt $(shell find griffin_serve/kernels/cpu -type f)
# libtpu asks a cloud metadata address when it starts, and other outside programs may call home. So
# they get a network with nothing on it but loopback.
ISOLATED := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' isolated \
	env TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu ALLOW_MULTIPLE_LIBTPU_LOAD=1 HF_HUB_OFFLINE=1
TRAINED := HuggingFaceTB/SmolLM2-135M-Instruct
SLOW := test-comparison test-install test-native test-sharded test-soak test-trained

.PHONY: serve test test-clients test-tpu $(SLOW) lint bench bench-guidellm peers compare demo

serve: .venv/.serve
	$(BIN)/griffin-serve serve $(ARGS)

test: .venv/.dev .venv-oracle/.ready .venv-old-orbax/.ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

test-tpu: .venv-tpu/.ready
	$(ISOLATED) .venv-tpu/bin/pytest tests/slow/test_tpu_compile.py $(ARGS)

test-clients: .venv/.dev .venv-clients/.ready clients/node_modules
	$(BIN)/hf download $(TRAINED) --include '*.json' --include 'model*.safetensors' --exclude '*/*'
	$(ISOLATED) $(BIN)/pytest tests/clients $(ARGS)

test-sharded: export JAX_NUM_CPU_DEVICES = 8
test-sharded test-trained: .venv-oracle/.ready
$(SLOW): test-%: .venv/.dev
	$(BIN)/pytest tests/slow/test_$*.py $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.machine_limits $(ARGS)

bench-guidellm: .venv/.dev .venv-clients/.ready
	$(ISOLATED) $(BIN)/python -m benchmarks.guidellm_agreement

peers: .venv/.dev .venv-oracle/.peers
	$(BIN)/python -m benchmarks.peers $(ARGS)

compare: .venv/.serve .venv-oracle/.ready
	.venv-oracle/bin/python -m benchmarks.compare_transformers "$(MODEL)" \
		--server-python $(BIN)/python $(ARGS)

demo: .venv/.dev
	$(BIN)/python -m models.corpus
	$(BIN)/python -m models.train --dtype float32 $(ARGS)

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
.venv-oracle/.peers: benchmarks/peer-requirements.txt | .venv-oracle/.ready
.venv-old-orbax/.ready: tests/old-orbax-requirements.txt | .venv-old-orbax/pyvenv.cfg
.venv-clients/.ready: tests/client-requirements.txt | .venv-clients/pyvenv.cfg
.venv-oracle/.ready .venv-oracle/.peers .venv-old-orbax/.ready .venv-clients/.ready:
	$(@D)/bin/pip install --quiet --requirement $^
	touch $@

clients/node_modules: clients/package.json
	cd clients && npm install --no-package-lock --no-audit --no-fund
	touch $@

# Apart, so that nothing but the isolated test can load libtpu.
.venv-tpu/.ready: pyproject.toml constraints.txt | .venv-tpu/pyvenv.cfg
	.venv-tpu/bin/pip install --quiet --constraint constraints.txt '.[tpu]' pytest hypothesis
	touch $@
