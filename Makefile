# Each target does its own set-up, in .venv.
PYTHON ?= python3
# The version that development uses. The package itself admits a range.
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: crosscheck test lint api peers

crosscheck: .venv/installed
	$(BIN)/mcnn-bridge crosscheck $(ARGS)

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: .venv/installed
	$(BIN)/python docs/build_api.py

# What comparisons/ times beside us. With their own dependencies, some would replace torch.
peers: .venv/installed
	$(BIN)/pip install --quiet jax scikit-learn python-picard
	$(BIN)/pip install --quiet --no-deps mcnnlib==1.0.2 complexPyTorch pogo-torch complextorch torchcvnn cdopt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
