import runpy
import shutil
from pathlib import Path

import pytest

import clap_pyro
from clap_pyro.cli import main

RELEASED = Path(__file__).parents[1] / "released" / "format-1"
StandInCard = runpy.run_path(str(Path(__file__).with_name("standin.py")))["StandInCard"]


@pytest.fixture(scope="session")
def released():
    """Load one of the released runs, which costs far less than training one."""
    return lambda name="palette-gp": clap_pyro.load(RELEASED / name)


@pytest.fixture(scope="session")
def balls():
    return clap_pyro.load_data(RELEASED / "sequences.npz")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, balls):
    """Run a command beside a model ``m`` and data ``a.npz``, and return its messages."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "palette-gp", "m")
    balls.save("a.npz")

    def run(line, status=0):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        messages = capsys.readouterr().err
        assert code == status, messages
        return messages

    return run


@pytest.fixture
def card(monkeypatch):
    """Within ``with card``, "cuda" works, and what a real card would refuse fails the test."""
    return StandInCard(monkeypatch)
