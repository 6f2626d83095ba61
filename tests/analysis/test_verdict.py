import numpy as np
import pytest
import torch

from clap_pyro import Sequences
from clap_pyro.analysis import judge
from clap_pyro.scoring.diagnostics import _pose_error


def test_a_perfect_model_passes_and_camera_noise_is_not_held_against_it(oracle):
    verdict = judge(*oracle("lamp", 4, degree=9))
    assert verdict.learnt and verdict.beats_blending and verdict.draws and verdict.swaps_work
    assert verdict.scores["noise"] == pytest.approx(64 * 64 * 3 * 0.02**2, rel=0.1)
    assert verdict.scores["swap"] < 0.02


def test_a_look_that_hides_in_moving_concepts_fails(oracle):
    mixing = np.eye(5)
    mixing[3, 1] = 0.01  # The hue's concept moves with x, so only a mixture of the two is still.
    verdict = judge(*oracle(mixing=mixing))
    assert verdict.draws and verdict.swaps_work is False
    assert "held in the moving concepts" in str(verdict)


def test_a_pattern_keeps_its_motion_in_other_colours_but_not_backwards():
    def waves(direction, light, dark):
        phase = torch.arange(16) * torch.pi / 4 - direction * 0.7 * torch.arange(9)[:, None, None]
        return torch.lerp(torch.tensor(dark), torch.tensor(light), (1 + phase.cos()[..., None]) / 2)

    first, second = ([0.9, 0.8, 0.7], [0.5, 0.6, 0.5]), ([0.4, 0.2, 0.5], [0.0, 0.1, 0.0])
    rows = np.zeros(9, int)
    assert _pose_error(waves(1, *first), waves(1, *second), rows) == 0
    assert _pose_error(waves(1, *first), waves(-1, *second), rows) > 0.1


def test_a_motion_whose_sign_depends_on_the_look_fails(oracle):
    def mirrored(factors):
        x = np.where(factors[..., 1] > 0.5, 64 - factors[..., 3], factors[..., 3])
        return np.where(np.arange(5) == 3, x[..., None], factors)

    verdict = judge(*oracle(gauge=mirrored))
    assert verdict.beats_blending and verdict.swaps_work is False
    assert "motion changes with the look" in str(verdict)


def test_nothing_is_learnt_from_noise(tmp_path, quick_train):
    noise = Sequences(np.random.default_rng(0).integers(256, size=(30, 8, 16, 16, 1), dtype="u1"))
    verdict = judge(quick_train(noise, tmp_path, steps=20), noise)
    assert verdict.headline == "Nothing was learnt."
    assert not (verdict.beats_blending or verdict.draws or verdict.swaps_work)


def test_one_frame_gives_no_verdict_on_gaps_or_swaps(dot_model, dots):
    verdict = judge(dot_model, dots(1, length=1))
    assert verdict.beats_blending is None and verdict.swaps_work is None
