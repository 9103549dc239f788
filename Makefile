PYTHON ?= python3
BIN := .venv/bin
# The versions that the tests run on.
TORCH ?= torch==2.16.0 torchvision==0.29.2

.PHONY: demo test test-slow lint demo-detector

demo: .venv/.runtime
	$(BIN)/amhr demo

# Most of the time goes to tracing, which one process cannot spread over cores.
test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

test-slow: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 -m slow -rP

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

demo-detector: .venv/.runtime
	$(BIN)/python -m amhr.detectors.train_demo

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install --quiet --editable '.[dev,hf,onnx,openvino,ultralytics]'
	touch $@
