import numpy as np
import pytest
import torch
from pyro.distributions import Normal, StudentT
from scipy import stats

from clap_pyro import Clap, Config, LawSpec, RandomFunction, Sequences, evaluate
from clap_pyro.analysis import evaluate_held_out
from clap_pyro.data.episodes import Evidence
from clap_pyro.runtime.domain import Domain
from clap_pyro.runtime.feed import Feed
from clap_pyro.scoring.calibration import law_scores


class Wide(RandomFunction):
    """Each target is N(0, 1), this share of it through the latent."""

    share = 0.3

    def parse(self, points, x_target):
        return Normal(0 * points.average(points.z), self.share**0.5).to_event(1)

    def predict(self, latent, context, x_target):
        return Normal(latent + 0 * x_target, (1 - self.share) ** 0.5)


class Unsure(Wide):
    share = 0.9999


class Heavy(RandomFunction):
    def model(self, x):
        return StudentT(3.0, 0 * x[..., 0], 1.0)


@pytest.mark.parametrize(
    ("law", "truth", "spread"),
    [
        (Wide, stats.norm(), 1),
        (Wide, stats.norm(), 0.5),
        (Unsure, stats.norm(), 1),
        (Heavy, stats.t(3), 1),
    ],
)
def test_likelihood_and_coverage_are_those_of_the_known_law(released, law, truth, spread):
    network = Clap(released("patch-np").network.autoencoder, [law(LawSpec(2, 2, 1, 0.03))]).eval()
    data = Sequences(np.zeros((250, 8, 16, 16, 3), np.uint8))
    feed = Feed(data, Domain.of(data, Config()), torch.device("cpu"))
    codes = spread * truth.rvs((250, 8, 2, 2), random_state=0)
    scores = law_scores(network, feed, Evidence(torch.tensor(codes).float()), data.observed, 0)
    expected = truth.logpdf(codes[:, 6:]).sum((2, 3)).mean()
    assert scores["forecast"]["log_likelihood"] == pytest.approx(
        expected, abs=0.3 if law is Unsure else 0.1
    )
    assert scores["log_likelihood"] == pytest.approx(expected, abs=0.5)
    inside = 2 * truth.cdf(truth.ppf(0.95) / spread) - 1
    for row in (scores, scores["forecast"]):
        assert row["coverage"] == pytest.approx(inside, abs=0.025)


@pytest.mark.parametrize("name", ["palette-gp", "image-np"])
def test_the_forecast_hides_the_last_quarter_by_input(released, balls, name):
    model, order = released(name), np.random.default_rng(0).permutation(12)
    frames = balls.to_array()
    shuffled = Sequences(frames[:, order], balls.inputs[order])
    forecast = evaluate(model, shuffled, [1], repeats=1)["forecast"]
    expected = evaluate_held_out(model, balls, [9, 10, 11])
    assert forecast["mean"] == pytest.approx(expected["mean"], rel=1e-3)
    assert forecast["mean_image"] == pytest.approx(expected["mean_image"])
    repeated = ((frames[:, 9:] / 255 - frames[:, 8:9] / 255) ** 2).sum((2, 3, 4)).mean()
    assert forecast["last_frame"] == pytest.approx(repeated, rel=1e-5)
    assert ("coverage" in forecast) == (name != "image-np")
