"""An encoder's evidence: values, deviations and presence, for named groups of concepts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from pyro import poutine
from torch import nn

import clap_pyro
from clap_pyro import Clap, ClapELBO, Concept, InputError, LawSpec
from clap_pyro.conditional import UseMeans
from clap_pyro.data.episodes import Episode, gather
from clap_pyro.laws import GP, NP
from clap_pyro.laws.still import Still
from clap_pyro.nets import Evidence

X = np.linspace(-1, 1, 9)[None, :, None]
IMAGES = torch.full((1, 9, 16, 16, 1), 0.5)
TARGET = np.isin(np.arange(9), [3, 7])[None]


def episode(value=0.3, deviation=0.0, present=True, deleted=()):
    """Two concepts stay at 0.3. The arguments describe the first one in frames 4 and 7."""
    found = Evidence(*(torch.full((1, 9, 2, 1), fill) for fill in (0.3, 0.0, True)))
    for part, fill in zip(vars(found).values(), (value, deviation, present), strict=True):
        part[0, [4, 7], 0] = fill
    kept = ~np.isin(np.arange(9), deleted)
    parts = {"concepts": lambda *at: found[at], "images": lambda *at: IMAGES[at]}
    return Episode(*(gather(X, chosen & kept, **parts) for chosen in (~TARGET, TARGET)))


def forecast(network, episode):
    with torch.no_grad(), UseMeans():
        unknown = replace(episode.target, y=None, loc=None, deviation=None, present=None)
        return network.eval().sample_concepts(replace(episode, target=unknown))[0, 0, :, 0]


@pytest.mark.parametrize("law", ["np", "anp", "gp", "still", "line", "auto"])
def test_an_absent_concept_is_evidence_of_nothing(make_network, law):
    network, losses = make_network(law, concept_size=1), []
    for value in (0.3, 50.0, torch.nan):
        torch.manual_seed(1)
        given = episode(value, value, present=False)
        losses.append(ClapELBO(beta_tc=1).loss(network.model, network.guide, given))
        masked, deleted = forecast(network, given), forecast(network, episode(deleted=[4]))
        torch.testing.assert_close(masked[0], deleted[0], atol=1e-4, rtol=0)
        torch.testing.assert_close(masked[1], forecast(network, episode())[1], atol=1e-4, rtol=0)
    assert losses == pytest.approx(3 * losses[:1], rel=1e-5)


def test_a_concept_that_is_absent_throughout_leaves_the_loss_finite(make_network):
    network, given = make_network("gp", concept_size=1), episode()
    for frames in vars(given).values():
        frames.present[..., 0, :] = False
    for width in (None, 0.1):
        terms = ClapELBO(tc_width=width).terms(network.model, network.guide, given)
        assert terms["tc"] == terms["reconstruction"] == 0 and terms["target"].isfinite()


@pytest.mark.parametrize("law", ["gp", "still", "line", "auto"])
def test_a_large_deviation_makes_a_wrong_point_harmless(make_network, law):
    network = make_network(law, concept_size=1)
    right = forecast(network, episode(deleted=[4]))[0]
    sure, unsure = (forecast(network, episode(3.0, deviation))[0] for deviation in (0.0, 30.0))
    assert abs(unsure - right) < 0.002 < abs(sure - right) / 10


def test_an_encoder_of_means_keeps_sigma_z(make_network, make_episode):
    network = make_network(sigma_z=0.07)
    sites = poutine.trace(network.guide).get_trace(make_episode()).nodes
    assert all((sites[name]["fn"].stddev == 0.07).all() for name in ("z_context", "z_target"))


class Doubting(nn.Module):
    """It learns its deviations, and finds nothing in a black frame."""

    def __init__(self, shape, code_size):
        super().__init__()
        self.values, self.doubts = (nn.Linear(np.prod(shape), code_size) for _ in range(2))
        nn.init.zeros_(self.doubts.weight)

    def forward(self, frames):
        pixels = frames.flatten(1)
        value, lit = self.values(pixels), pixels.amax(1, keepdim=True) > 0
        value = value.where(lit, torch.nan)
        return Evidence(value, 0.2 * self.doubts(pixels).sigmoid(), lit.expand_as(value))


def test_an_outside_encoder_of_evidence_trains(tmp_path, quick_train, dots):
    images = dots().to_array().copy()
    images[::2, 1] = 0
    data = clap_pyro.Sequences(images, dots().inputs)
    quick_train(data, tmp_path, encoder=Doubting, law="gp", steps=100)
    model = clap_pyro.load(tmp_path, allow=[Doubting])
    first, *_, last = (row["reconstruction"] for row in model.history() if "reconstruction" in row)
    assert last < first and model.network.autoencoder.encoder.doubts.weight.any()
    masked, deleted = (model.predict(data[::2], hide)[:, 3] for hide in ([3], [1, 3]))
    np.testing.assert_allclose(masked.astype(int), deleted, atol=1)


def test_groups_have_names_and_take_concepts_by_name_or_kind(make_network, make_episode):
    networks = make_network(concepts=4, concept_size=1).autoencoder
    kinds = {"x": "place", "hue": "look", "y": "place", "width": "size"}
    networks.descriptions = tuple(Concept(*pair) for pair in kinds.items())
    one, two = LawSpec(1, 1, 1, 0.1), LawSpec(2, 1, 1, 0.1)
    laws = {"motion": GP(two), "growth": NP(one), "colour": Still(one)}
    network = Clap(networks, laws, [["place"], [3], ["hue"]])
    assert network.law_sites == {"motion": (0, 2), "growth": (3,), "colour": (1,)}
    assert [concept.name for concept in network.descriptions if concept.still] == ["hue"]
    sites = poutine.trace(network.model).get_trace(make_episode(answers=False)).nodes
    assert {"motion", "growth", "colour/level"} <= sites.keys()
    with pytest.raises(InputError, match="No concept is called 'tint'"):
        Clap(networks, laws, [["place"], [3], ["tint"]])


def assert_doubted_and_harmless(model, data, frame):
    """Frame 2 is replaced, and frame 3 predicted."""
    images = data.to_array().copy()
    images[:, 2] = frame
    spoilt = clap_pyro.Sequences(images, data.inputs)
    clear, found = (model.feed(each).evidence(model.network)[:, 2] for each in (data, spoilt))
    usual = clear.deviation.clamp(min=model.network.sigma_z)
    assert clear.present.all() and (~found.present | (found.deviation >= 3 * usual)).all()
    errors = [
        np.square(model.predict(spoilt, hide)[:, 3] / 255 - images[:, 3] / 255).sum()
        for hide in ([3], [2, 3])
    ]
    assert errors[0] < 1.1 * errors[1]


def test_a_frame_that_is_redrawn_badly_is_doubted(tmp_path, quick_train, dots):
    quick_train(dots(), tmp_path, {"model": {"check_residuals": True}}, steps=200, law="gp")
    noise = np.random.default_rng(0).integers(256, size=(16, 16, 1))
    model, data = clap_pyro.load(tmp_path), dots(6, seed=1)
    assert_doubted_and_harmless(model, data, noise)
    with pytest.warns(clap_pyro.ClapWarning, match="the priors alone"):
        assert np.isnan(model.encode(255 - data.to_array())).all()


def test_frames_are_not_doubted_for_concepts_that_their_input_sets(make_network):
    network = make_network("course,np,np,np", check_residuals=True).eval()
    network.residual_check.usual.fill_(1e-6)
    found = network.evidence(torch.rand(3, 16, 16, 1))
    assert found.present is None and found.deviation is None
