# The Python of .python-version, or the machine's newer one where that is missing.
# Each name is also tried outside this folder, where pyenv does not insist on .python-version.
WANTED := $(shell cat .python-version)
NEW_ENOUGH := import sys; sys.version_info >= ($(subst .,$(shell echo ,),$(WANTED))) and print(sys.executable)
PYTHON ?= $(firstword $(shell for p in python$(WANTED) python3 python python3.15; do \
	$$p -c '$(NEW_ENOUGH)' || (cd / && $$p -c '$(NEW_ENOUGH)'); done 2>/dev/null))
BIN := .venv/bin
EXTRAS := ibm,dask,dev
# mitiq declares older versions of Python, NumPy and SciPy than those that it works with.
PIP_INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --no-warn-conflicts
MITIQ := $(PIP_INSTALL) --no-deps --ignore-requires-python mitiq

.PHONY: demo test lint benchmark figures docs circuits install constraints

demo: install
	$(BIN)/qrp-hw forecast --device fez --shots 4096 --out results/demo --overwrite

test: install
	$(BIN)/pytest -q -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Qulacs has wheels up to Python 3.13, so it gets an environment of its own if that is at hand.
QULACS_PYTHON ?= python3.13
benchmark: install
	-test -x .venv/qulacs/bin/pip || $(QULACS_PYTHON) -m venv .venv/qulacs
	-.venv/qulacs/bin/pip install --quiet qulacs
	mkdir -p results
	$(BIN)/python benchmarks/simulator.py --seed 100 --csv results/simulator.csv \
		$$(.venv/qulacs/bin/python -c 'import qulacs' && echo --qulacs .venv/qulacs/bin/python)
	$(BIN)/python benchmarks/draw_speedups.py results/simulator.csv docs/figures/speed.png

figures: demo
	cp results/demo/forecast.png docs/figures
	$(BIN)/python docs/draw_concepts.py
	$(BIN)/python benchmarks/studies.py docs/figures

# Any warning fails the build, including a broken link to a page or a heading.
docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/docs

# Write each ready spec's OpenQASM beside it.
circuits: install
	$(BIN)/python -c 'import pathlib, qrp_hw as q; \
		[p.with_suffix(".qasm").write_text(q.to_qasm(q.load_spec(p))) \
		for p in pathlib.Path("circuits").glob("*.toml")]'

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@test -n "$(PYTHON)" || { echo "qrp-hw needs Python $(WANTED) or newer." >&2; exit 1; }
	test -x $(BIN)/pip || "$(PYTHON)" -m venv .venv
	$(PIP_INSTALL) --no-compile --constraint constraints.txt --editable '.[$(EXTRAS)]'
	$(MITIQ) --constraint constraints.txt
	touch $@

# Pin the latest releases that install together.
constraints:
	"$(PYTHON)" -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	$(MITIQ)
	$(BIN)/pip list --format freeze --exclude qrp-hw --exclude pip > constraints.txt
