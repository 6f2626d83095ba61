import numpy as np
import pytest

from clap_pyro import InputError
from clap_pyro.data.scaling import InputScaling


def test_the_trained_range_maps_to_plus_and_minus_one_in_any_unit():
    seconds = 1.7e9 + np.array([[0.0], [1.0], [4.0]])
    scaling = InputScaling.fit(seconds)
    assert scaling.features(seconds).flatten().tolist() == [-1, -0.5, 1]
    assert scaling.covers(seconds) and not scaling.covers(seconds + 1)


def test_a_periodic_input_wraps_round():
    scaling = InputScaling.fit(np.array([[0.0, 5], [10, 5]]), [72, 0])
    np.testing.assert_allclose(scaling.features(np.array([90.0, 5])), [0, 1, 0], atol=1e-6)
    assert scaling.covers(np.array([900.0, 5]))
    with pytest.raises(InputError, match="--period gives 1"):
        InputScaling.fit(np.zeros((2, 2)), [72])
