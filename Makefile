PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest
JOBS ?= 2

.PHONY: demo test test-fast test-lowest

demo: .venv/.installed
	$(BIN)/acclimate demo -o acclimate-demo --force

test: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n $(JOBS)

# The losses, the statistics, the algorithms on arrays, the readers of images and tables, and the stored formats.
test-fast: .venv/.installed
	$(BIN)/pytest -n $(JOBS) tests/losses tests/analysis tests/report/test_view.py tests/report/test_messages.py tests/find/test_rules.py \
		tests/data/test_pixels.py tests/data/test_labels.py tests/data/test_label_formats.py \
		tests/auto/test_core.py tests/auto/test_deciding.py tests/auto/test_head.py tests/methods/test_terms.py \
		tests/models/test_format.py

# The tests again, with the lowest version of each dependency that pyproject.toml allows.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install --quiet uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable '.[dev]'
	$(LOWEST)/bin/pytest -n $(JOBS)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
