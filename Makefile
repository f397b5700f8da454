# Each target does its own set-up, in .venv.
PYTHON ?= python3
# The version that development uses. The package itself admits a range.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: crosscheck test sweeps cuda lint docs peers

crosscheck: .venv/installed
	$(BIN)/mcnn-bridge crosscheck $(ARGS)

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m 'not sweep' $(ARGS)

sweeps: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal -m sweep $(ARGS)

# The tests take each device that exists, so without this check they would pass on the CPU alone.
cuda: .venv/installed
	$(BIN)/python -c "import torch; torch.cuda.is_available() or exit('torch sees no CUDA device')"
	$(BIN)/pytest -q -n 4 --dist worksteal -k cuda $(ARGS)
	$(BIN)/python -m comparisons.on_cuda

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/pip install --quiet --editable '.[docs]'
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# What comparisons/ times beside us. With their own dependencies, some would replace torch.
peers: .venv/installed
	$(BIN)/pip install --quiet jax python-picard pyroomacoustics
	$(BIN)/pip install --quiet --no-deps mcnnlib==1.0.2 complexPyTorch pogo-torch torchcvnn cdopt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
