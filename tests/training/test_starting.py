"""Starting from another model, and resuming."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pyro.distributions import Normal
from torch import nn

import clap_pyro
from clap_pyro import InputError, RandomFunction, Sequences
from clap_pyro.cli import main
from clap_pyro.runtime.notes import ConceptName, Notes

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")
RELEASED = Path(__file__).parents[1] / "released" / "format-1"


def train(data, out, **settings):
    return clap_pyro.train(data, out, device="cpu", progress_bar=False, **{"steps": 3} | settings)


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


class Normalised(nn.Sequential):
    def __init__(self, shape, code_size):
        super().__init__(nn.Flatten(), nn.LazyLinear(code_size), nn.BatchNorm1d(code_size))


class Average(RandomFunction):
    def predict(self, latent, context, x_target):
        return Normal(context.average(context.z).expand(*x_target.shape[:-1], -1), 1.0)


@pytest.mark.parametrize("law", [None, "cnp,gp", Average])
def test_frozen_networks_stay_bit_for_bit(tmp_path, quick_train, dots, law):
    parent, data = quick_train(dots(), tmp_path / "a", encoder=Normalised), dots(seed=1)
    names = [ConceptName(concept=0, name="x", score=1)]
    Notes(names=names).write(parent.path)
    settings = {"start_from": parent, "freeze": "networks", "law": law}
    child = train(data, tmp_path / "b", **settings)
    assert_same(child.network.autoencoder, parent.network.autoencoder)
    assert "reconstruction" not in child.history()[0]
    assert Notes.read(child.path, 2).names == names
    Notes().write(child.path)

    shutil.rmtree(parent.path)
    allow = [Normalised, Average]
    for lost in ("none", "latest.safetensors"):
        (child.path / lost).unlink(missing_ok=True)
        assert train(data, child.path, resume=True, steps=6, allow=allow).history()[-1]["step"] == 6
        loaded = clap_pyro.load(child.path, allow=allow, latest=True)
        np.testing.assert_array_equal(loaded.encode(data), parent.encode(data))


def test_laws_without_parameters_spend_no_budget(tmp_path, quick_train, dots):
    parent = quick_train(dots(), tmp_path / "a")
    child = train(
        dots(), tmp_path / "b", start_from=parent, freeze="networks", law=Average, steps=None
    )
    assert [row["step"] for row in child.history()] == [1]


def test_a_new_law_on_a_bundled_models_concepts_beats_the_mean_image(tmp_path):
    line = f"train boba-1 --from boba-1 --freeze networks --law gp --steps 60 --out {tmp_path}/r"
    (tmp_path / "c.toml").write_text("training.sequences = 50")
    assert main([*line.split(), "--config", str(tmp_path / "c.toml")]) == 0
    model, data = clap_pyro.load(tmp_path / "r"), clap_pyro.generate("boba-1", 50, seed=7)
    np.testing.assert_array_equal(model.encode(data), clap_pyro.load("boba-1").encode(data))
    scores = clap_pyro.evaluate(model, data, [2], repeats=1, concepts=False)["targets"]["2"]
    assert scores["mean"] < scores["mean_image"] / 5


def test_fine_tuning_starts_where_the_model_stood(tmp_path, quick_train, dots):
    parent = quick_train(dots(), tmp_path / "parent", law="cnp", steps=20)
    # Larger, in colour, shorter and without the first inputs: all are brought to the model's.
    data = dots(seed=1)
    other = Sequences(data.to_array()[:, 1:].repeat(2, 2).repeat(3, 4), data.inputs[1:])
    still = {"training": {"learning_rate": 1e-12}}
    child = train(other, tmp_path / "a", start_from=parent.path, config=still)
    np.testing.assert_allclose(child.predict(data, [2]), 1.0 * parent.predict(data, [2]), atol=1)
    moved = train(data.to_array(), tmp_path / "b", start_from=parent.path)
    assert moved.domain.inputs == parent.domain.inputs
    assert 0 < np.abs(moved.encode(data) - parent.encode(data)).mean() < 0.2


@pytest.mark.parametrize("name", ["gqn", "image-np", "dial-cnp", "palette-gp"])
def test_a_released_run_can_be_fine_tuned(tmp_path, monkeypatch, name):
    monkeypatch.setattr("clap_pyro.training.validation._EPISODES_OF_FRAMES", 2)
    data, still = (
        RELEASED / "sequences.npz",
        {"training": {"learning_rate": 1e-12, "laws_share": 0}},
    )
    child = train(data, tmp_path, start_from=RELEASED / name, config=still, steps=1)
    before = clap_pyro.load(RELEASED / name).network.parameters()
    torch.testing.assert_close(list(child.network.parameters()), list(before))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze": "networks"}, "--from"),
        ({"start_from": "nothing"}, "no model nothing"),
        ({"start_from": "boba-1", "law": "gp,gp"}, r"3 concept\(s\), not 2"),
        ({"start_from": "boba-1", "networks": "patch"}, "model.networks = 'sprite'"),
        ({"start_from": RELEASED / "gqn", "freeze": "networks"}, "no laws"),
    ],
)
def test_a_start_that_cannot_work_leaves_nothing(tmp_path, dots, settings, message):
    with pytest.raises(InputError, match=message):
        train(dots(), tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())


def test_resuming_remembers_validation_and_knows_every_frame(tmp_path, quick_train, dots):
    data, held, run = dots(), tmp_path / "held.npz", tmp_path / "run"
    dots(4, seed=1).save(held)
    baseline = quick_train(data, run, validation=held).history()[-1]["nearest_frame"]
    assert train(data, run, resume=True, steps=7).history()[-1]["nearest_frame"] == baseline

    frames, inputs = data.to_array(), np.tile(data.inputs, (len(data), 1, 1))
    frames[1, -1, -1, -1] ^= 1
    inputs[1, -1] += 0.1
    for other in (Sequences(frames, data.inputs), Sequences(data.images, inputs)):
        with pytest.raises(InputError, match="trained on other data"):
            train(other, run, resume=True)
    with pytest.raises(InputError, match="validated on other data"):
        train(data, run, resume=True, validation=dots(4, seed=2))
    moved = held.rename(tmp_path / "moved.npz")
    with pytest.raises(InputError, match=r"held\.npz, are gone"):
        train(data, run, resume=True)
    assert train(data, run, resume=True, steps=9, validation=moved).history()[-1]["step"] == 9


def test_a_released_run_still_refuses_other_data(tmp_path):
    run = shutil.copytree(RELEASED / "interrupted", tmp_path / "run")
    with pytest.raises(InputError, match="other data"):
        train(clap_pyro.generate("boba-1", 3, seed=2), run, resume=True)


@pytest.mark.parametrize("name", ["run.json", "log.jsonl", "concepts.json"])
@pytest.mark.parametrize("resume", [False, True])
def test_out_never_writes_over_the_users_files(tmp_path, dots, name, resume):
    dots().save(tmp_path / "a.npz")
    (file := tmp_path / name).write_text("training.seed = 1")
    for config, message in ((file, "overwrite the input"), (None, "not a run's")):
        with pytest.raises(InputError, match=message):
            train(tmp_path / "a.npz", tmp_path, config=config, resume=resume)
    assert file.read_text() == "training.seed = 1"


def test_a_huge_number_of_threads_is_refused(capsys):
    assert main(["train", "boba-1", "--threads", "1000000"]) == 2
    assert "--threads 1000000 is past the limit" in capsys.readouterr().err
