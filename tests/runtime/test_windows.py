from unittest import mock

import numpy as np
import pytest

import clap_pyro
from clap_pyro import Sequences
from clap_pyro.laws import GP
from clap_pyro.runtime.windows import windows


@pytest.fixture
def model(released):
    return released()


@pytest.mark.parametrize("seed", range(6))
def test_windows_cover_each_target_once_and_hold_its_nearest_context(seed):
    rng = np.random.default_rng(seed)
    x = rng.random((5, 90, 1 + seed % 2))
    context = rng.random((5, 90)) < [[0.05], [0.1], [0.5], [0.9], [1]]
    context[:, 0] = True
    covered = np.zeros(context.shape, int)
    for (seen,), target in windows([(x, context)], (x, ~context), most=16):
        covered[target.packed] += 1
        assert context[seen.packed].all()
        assert (seen.mask.sum(1) == np.minimum(context[seen.rows].sum(1), 16)).all()
        given = set(zip(*seen.packed, strict=True))
        for row, frame in zip(*target.packed, strict=True):
            gaps = np.linalg.norm(x[row] - x[row, frame], axis=-1)
            assert (row, np.where(context[row], gaps, np.inf).argmin()) in given
    np.testing.assert_array_equal(covered, ~context)


def test_a_long_sequence_is_windowed_by_its_inputs_not_its_order(model, dots):
    frames, x = dots(1, length=400, seed=1).to_array(), np.linspace(0, 2.2, 400)
    rng = np.random.default_rng(0)
    seen, order = rng.random((1, 400)) < 0.6, rng.permutation(400)
    shuffled = model.predict(Sequences(frames[:, order], x[order], seen[:, order]))
    plain = model.predict(Sequences(frames, x, seen))
    np.testing.assert_allclose(shuffled, plain[:, order].astype(int), atol=1)


@pytest.mark.parametrize(("takes", "sees"), [(None, 128), (40, 40), (2000, 290)])
def test_a_law_says_how_many_context_points_it_takes(model, dots, monkeypatch, takes, sees):
    data = Sequences(dots(1, length=300).to_array(), np.linspace(0, 2.2, 300)).hide(range(290, 300))
    if takes:
        monkeypatch.setattr(GP, "context_points", takes, raising=False)
    with mock.patch.object(GP, "parse", autospec=True, side_effect=GP.parse) as parse:
        model.predict(data)
        clap_pyro.render_laws(model, clap_pyro.parse_laws(model, data), [2.2])
    assert {call.args[1].x.shape[-3] for call in parse.call_args_list} == {sees}


def test_overlapping_windows_encode_each_frame_once(model, dots):
    data = Sequences(dots(1, length=600).to_array(), np.linspace(0, 2.2, 600))
    network = model.network
    with mock.patch.object(network, "encode", side_effect=network.encode) as encode:
        model.predict(data, range(0, 600, 2))
    assert sum(len(call.args[0]) for call in encode.call_args_list) <= 301
