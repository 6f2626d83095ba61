"""Covariates and control signals, which are further inputs."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
from scipy.integrate import solve_ivp

import clap_pyro
from clap_pyro import Concepts, InputError, ODELaw
from clap_pyro.analysis.table_laws import TableLaws

T = np.linspace(0, 4, 13)


class Heated(ODELaw):
    controls = ("mass", "power")
    step = 1 / 6

    def shared_model(self):
        return {name: pyro.sample(name, dist.LogNormal(-1.0, 2.0)) for name in ("loss", "noise")}

    def derivative(self, t, z, loss, mass, power):
        return (power - loss * z) / mass


@pytest.fixture(scope="module")
def heated():
    """Each sequence's power has its own level, so that their ranges barely overlap."""
    rng, values, inputs = np.random.default_rng(0), [], []
    for level in range(6):
        mass, power = rng.uniform(1, 3), 3 * level + rng.uniform(0, 3, len(T))

        def rate(t, z, mass=mass, power=power):
            return (np.interp(t, T, power) - 0.7 * z) / mass

        values.append(solve_ivp(rate, (0, 4), [rng.normal()], t_eval=T, max_step=0.02).y.T)
        inputs.append(np.c_[T, 0 * T + mass, power])
    return Concepts(values + rng.normal(0, 0.005, np.shape(values)), inputs, ["heat"])


def test_a_constant_is_inferred_given_a_covariate_and_a_signal(heated):
    loss = clap_pyro.read_laws(heated, law=Heated)["shared"][0]["constants"]["loss"]
    assert loss["mean"] == pytest.approx(0.7, abs=0.002)


def test_a_signal_that_only_rises_keeps_its_level():
    power = 3 * np.arange(6)[:, None] + 0.4 * T
    heat = (power - 0.4 / 0.7) / 0.7 + np.random.default_rng(0).normal(0, 0.005, power.shape)
    inputs = np.stack(np.broadcast_arrays(T, 1, power), -1)
    (shared,) = clap_pyro.read_laws(Concepts(heat[..., None], inputs, ["heat"]), law=Heated)[
        "shared"
    ]
    assert shared["constants"]["loss"]["mean"] == pytest.approx(0.7, abs=0.002)


def test_a_held_signal_keeps_each_frames_value():
    class Switched(Heated):
        holds, step = True, 1 / 60

    power, heat = np.random.default_rng(0).uniform(0, 3, len(T)), [0.0]
    for level in power[:-1] / 0.7:
        heat.append(level + (heat[-1] - level) * np.exp(-0.7 * T[1]))
    tracks = Concepts(np.reshape(heat, (1, -1, 1)), np.c_[T, 0 * T + 1, power], ["heat"], 0.02)
    laws = TableLaws.of(tracks, None, Switched)
    assert laws.groups[0].constants(laws.x)["loss"].item() == pytest.approx(0.7, abs=0.01)


def test_a_files_inputs_go_to_the_controls_of_their_names(heated, tmp_path):
    turned = heated.replace(inputs=heated.inputs[..., [0, 2, 1]], input_names=["power", "mass"])
    clap_pyro.write_tracks(turned, tmp_path / "tracks.csv")
    tracks = clap_pyro.read_tracks(tmp_path / "tracks.csv")
    assert np.allclose(TableLaws.untrained(tracks, Heated).table.inputs, heated.inputs)
    with pytest.raises(InputError, match="Make the names agree"):
        TableLaws.untrained(tracks.replace(input_names=["power", "weight"]), Heated)


def test_a_hidden_frame_still_tells_its_signal(heated):
    laws = TableLaws.of(heated, None, Heated)
    hidden = np.isin(range(13), [4, 5, 6]) & np.ones((6, 1), bool)
    hidden[0, 9:] = True  # So that the others' targets are padded.
    mean, _ = laws.predicted(laws.groups[0], ~hidden, hidden)
    assert np.abs(mean - heated.values)[hidden].max() < 0.03


def test_inputs_without_names_are_refused(heated):
    with pytest.raises(InputError, match="Name each input after the first in `controls`"):
        clap_pyro.read_laws(heated.replace(inputs=heated.inputs[..., :2]), law=Heated)


def test_a_table_has_inputs_beside_its_time(tmp_path):
    (file := tmp_path / "tracks.csv").write_text("time,input_push,x\n1,7,0.5\n0,9,0.25\n")
    tracks = clap_pyro.read_tracks(file)
    assert tracks.names == ["x"] and tracks.inputs.tolist() == [[[0, 9], [1, 7]]]
