PYTHON ?= python3
TASK ?= sb3_fail/ReacherDiscrete-v0
BIN := .venv/bin
# The modules that the reference covers: those that users import, and the bases whose methods the algorithms inherit.
PUBLIC := $(addprefix sb3_fail.,algorithms demonstrations demonstrations.flaws evaluation plots export discriminators \
	policies lookahead.settings common.forward_settings algorithms.forward common.head_start common.base common.checkpoints)

.PHONY: demo test lint test-imitation test-install reference watch compare slice report

demo: .venv/installed
	$(BIN)/sb3-fail train Hopper-v5 --steps 20000 --out runs/demo --overwrite

watch: .venv/installed
	$(BIN)/python -m examples.watch runs/watch.gif

test: .venv/installed
	$(BIN)/pytest -q

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# On the older SB3 and Gymnasium that imitation pins.
test-imitation: .venv-imitation/installed
	.venv-imitation/bin/pytest -q -m "not full_effort"

test-install: .venv/installed
	.ci/check-install

reference: .venv/installed
	$(BIN)/pdoc --docformat restructuredtext --no-show-source --output-directory build/reference $(PUBLIC)

compare: .venv/installed
	$(BIN)/python -m benchmarks.run --results runs/compare --tasks $(TASK) --seeds 100 --methods FAIL FAILStar --budgets 50000
	$(BIN)/python -m benchmarks.run --results runs/compare --tasks $(TASK) --seeds 100 --methods GAIL --budgets 1000000 --stop
	$(BIN)/python -m benchmarks.report --results runs/compare

slice: .venv/installed
	$(BIN)/python -m benchmarks.run slice

report: .venv/installed
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.theory horizon --replot --results benchmarks/results/theory

# imitation goes in without its pins, which would rule out the -v5 tasks. The packages before it are what it imports.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[mujoco,robotics,hdf5,minari,video,onnx,dev]" \
		sb3-contrib datasets jsonpickle seals
	$(BIN)/pip install -q --no-deps imitation==1.0.1
	touch $@

.venv-imitation/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-imitation
	.venv-imitation/bin/pip install -q $$(grep ^torch constraints.txt) -e ".[imitation,mujoco,robotics,hdf5,video,onnx,dev]"
	touch $@
