"""The race of networks, when something goes wrong in it."""

import errno
import logging
import os
import signal

import pytest

import clap_pyro
from clap_pyro.training import loop

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")


@pytest.fixture
def race(dots):
    config = {"training": {"race": ["many-sequences", "few-sequences"]}}

    def race(out, **more):
        return clap_pyro.train(dots(), out, config=config, steps=10, progress_bar=False, **more)

    return race


def test_a_full_disk_does_not_choose_the_winner(race, tmp_path, monkeypatch):
    winner = race(tmp_path / "roomy").config.model.law
    assert winner == ["gp"]  # The second candidate, which a tie would not give.

    def elsewhere_full(descriptor):
        if not any(tmp_path.glob("full/.*.partial*")):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", elsewhere_full)
    assert race(tmp_path / "full").config.model.law == winner


def test_an_interrupted_race_does_not_claim_to_have_saved(race, tmp_path, monkeypatch, caplog):
    step = loop._Loop._take_step
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO):
        patch.setattr(
            loop._Loop, "_take_step", lambda s: signal.raise_signal(signal.SIGINT) or step(s)
        )
        with pytest.raises(KeyboardInterrupt):
            race(tmp_path)
    assert "Saved" not in caplog.text and "before there was anything to save" in caplog.text
    assert race(tmp_path).history()[-1]["step"] == 10
