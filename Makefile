BIN := .venv/bin

.PHONY: demo test lint docs versions install install-extras

demo: install
	$(BIN)/python examples/demo.py

test: install-extras
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install-extras
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet docs build/docs
	@echo "Open build/docs/index.html"

versions:
	@sh .ci/versions $(ONLY)

install:
	@sh .ci/install

install-extras:
	@sh .ci/install test
