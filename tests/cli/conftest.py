import shutil

import pytest

from clap_pyro.cli import main


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in a scratch folder, check its status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed

    return run


@pytest.fixture
def files(tmp_path, dots, dot_model):
    """A model ``m``, and the sequence files ``a.npz`` and ``b.npz``."""
    shutil.copytree(dot_model.path, tmp_path / "m")
    dots(5, seed=1).save(tmp_path / "a.npz")
    dots(5, seed=2).save(tmp_path / "b.npz")
