PYTHON ?= python$(shell cat .python-version)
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
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# What touches SB3 and Gymnasium, on the older ones that imitation pins. That Gymnasium's Swimmer fails on MuJoCo 3.
test-imitation: .venv-imitation/installed
	PYTHONPATH=$(CURDIR)/.venv-imitation/site-packages $(BIN)/pytest -q -m "not full_effort" -k "not swimmer" \
		$(patsubst %,tests/test_%.py,sb3 checkpoints envs observations experience) tests/demonstrations/test_recording.py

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

# imitation goes in without its pins, which would rule out the -v5 tasks.
.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -q --no-compile -c constraints.txt -e ".[mujoco,robotics,hdf5,minari,video,onnx,imitation,dev]" sb3-contrib
	$(BIN)/pip install -q --no-deps imitation==1.0.1
	touch $@

# Only what imitation pins, to be laid over .venv.
.venv-imitation/installed: .venv/installed
	rm -rf $(@D)
	$(BIN)/pip install -q --no-deps --target $(@D)/site-packages stable-baselines3==2.2.1 sb3-contrib==2.2.1 gymnasium==0.29.1
	touch $@
