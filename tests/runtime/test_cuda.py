"""On a CUDA card, every model trains, and then gives the answers that it gives on the CPU."""

import warnings

import numpy as np
import pytest
import torch

import clap_pyro
from clap_pyro.data import raven_puzzles

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA card")


@pytest.fixture(autouse=True)
def _full_precision():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False), warnings.catch_warnings():
        warnings.simplefilter("ignore", clap_pyro.ClapWarning)
        yield


def on_both(model):
    return [clap_pyro.load(model, device=device) for device in ("cuda", "cpu")]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((world, {"preset": "auto"}) for world in ("pair", "spinner", "pendulum", "room")),
        *((name, {}) for name in ("boba-2", "crpm-circle", "crpm-triangle", "raven-center")),
        *(("boba-1", {"model": baseline}) for baseline in ("np", "gqn")),
        ("boba-1", {"preset": "boba-1-paper", "config": {"training": {"batch_size": 8}}}),
        ("boba-1", {"bfloat16": True}),
        ("boba-1", {"law": "oscillator"}),
    ],
    ids=str,
)
def test_a_run_trains_and_resumes_on_the_card_and_opens_on_the_cpu(name, settings, tmp_path):
    data = clap_pyro.generate(name, 50)
    settings = {"device": "cuda", "progress_bar": False, "validation": data[:4], **settings}
    clap_pyro.train(data, tmp_path, steps=6, **({"preset": name} | settings))
    resumed = {key: settings[key] for key in ("device", "progress_bar", "validation")}
    model = clap_pyro.train(data, tmp_path, steps=8, resume=True, **resumed)
    assert model.device.type == "cuda"
    assert model.history()[-1]["step"] == 8
    card, processor = (each.predict(data[:4], [2]).astype(float) for each in on_both(tmp_path))
    assert np.abs(card - processor).mean() < 0.05


def test_laws_and_edits_are_the_same_on_the_card():
    data, models = clap_pyro.generate("boba-1", 4), on_both("boba-1")
    card, processor = (
        [
            law["form"]
            for row in clap_pyro.read_laws(model, data)["sequences"]
            for law in row["laws"]
        ]
        for model in models
    )
    assert card == processor
    card, processor = (clap_pyro.edit(model, data, [(data[:1], [2])]) for model in models)
    assert np.abs(card.astype(float) - processor).mean() < 0.05


def test_puzzles_get_the_same_answers_on_the_card():
    puzzles = raven_puzzles("raven-center", 20)
    card, processor = (clap_pyro.solve(model, puzzles) for model in on_both("raven-center"))
    assert card.choices.tolist() == processor.choices.tolist() == puzzles.target.tolist()
