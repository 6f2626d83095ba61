import json
import logging

import numpy as np
import pytest

from clap_pyro import Config, Sequences
from clap_pyro.runtime.config import EpisodeConfig
from clap_pyro.runtime.domain import Domain
from clap_pyro.training.validation import hold_out

TIMES = 0.5 * np.arange(6)
UNIX = 1.7e9 + 86_400 * np.arange(8)[:, None] + TIMES


def test_unix_times_train_as_times_from_the_start_do(quick_train, dots, tmp_path, caplog):
    plain, stamped = dots(8), Sequences(dots(8).to_array(), UNIX)
    with caplog.at_level(logging.INFO, "clap_pyro"):
        model = quick_train(stamped, tmp_path / "stamped")
    assert "each counts from its own start" in caplog.text
    expected = quick_train(plain, tmp_path / "plain").predict(plain, [2])
    later = Sequences(plain.to_array(), UNIX + 1e7)
    for data in (stamped, later, plain, plain.to_array()):
        np.testing.assert_array_equal(model.predict(data, [2]), expected)
    for at in (UNIX[:, 2, None, None], [1.0]):
        np.testing.assert_array_equal(model.predict(stamped, [2], at=at)[:, 0], expected[:, 2])


def test_an_older_run_keeps_its_origin_when_it_is_resumed(quick_train, dots, tmp_path):
    stamped = Sequences(dots(8).to_array(), UNIX)
    file = quick_train(stamped, tmp_path, steps=1).path / "run.json"
    run = json.loads(file.read_text())
    del run["domain"]["from_start"]
    run["domain"]["scaling"] |= {"low": [UNIX.min()], "high": [UNIX.max()]}
    file.write_text(json.dumps(run))
    domain = quick_train(stamped, tmp_path, steps=2, resume=True).domain
    np.testing.assert_array_equal(domain.inputs_for(stamped)[..., 0], UNIX)


@pytest.mark.parametrize(
    ("inputs", "period", "columns"),
    [
        (TIMES + 0.1 * np.arange(8)[:, None], [], []),
        (TIMES + 2.5 * np.arange(8)[:, None], [], [0]),
        (np.where(np.arange(8)[:, None] < 7, TIMES, UNIX), [], [0]),
        (UNIX, [360], []),
        (np.stack(np.broadcast_arrays(np.arange(8)[:, None], UNIX), -1), [], [1]),
    ],
    ids=["overlapping", "end to end", "one stray", "periodic", "a setting beside a clock"],
)
def test_only_clocks_that_barely_overlap_are_moved(dots, inputs, period, columns):
    config = Config().updated({"model": {"period": period}})
    assert Domain.of(Sequences(dots(8).to_array(), inputs), config).from_start == columns


def test_validation_sees_a_frames_neighbours_by_input(dots):
    x = np.random.default_rng(0).permutation(100)
    episodes = EpisodeConfig(frames=6, window_share=0.5)
    held = hold_out(Sequences(dots(1, 100).to_array(), x), None, episodes)
    for context, target in zip(held.context, held.target, strict=True):
        gaps = np.abs(x - x[target])
        assert sorted(gaps[context]) == sorted(gaps[held.usable[0]])[:6]
