import numpy as np
import pytest

from clap_pyro import InputError, Sequences


def test_a_prediction_never_depends_on_hidden_pixels(dot_model, dots):
    data = dots(3, seed=1)
    spoiled = data.to_array()
    spoiled[:, [1, 4]] = 255 - spoiled[:, [1, 4]]
    for draw in ({}, {"samples": 2, "seed": 5}):
        np.testing.assert_array_equal(
            dot_model.predict(data, [1, 4], **draw),
            dot_model.predict(Sequences(spoiled, data.inputs), [1, 4], **draw),
        )


def test_masking_a_frame_equals_deleting_it(dot_model, dots):
    data, kept = dots(3, seed=1), [0, 1, 2, 4, 5]
    deleted = Sequences(data.to_array()[:, kept], data.inputs[kept])
    masked = dot_model.predict(data, [1, 3])[:, kept]
    np.testing.assert_allclose(masked, dot_model.predict(deleted, [1]).astype(int), atol=1)


def test_observed_frames_come_back_unchanged_and_draws_follow_the_seed(dot_model, dots):
    data = dots(3, seed=1)
    draws = dot_model.predict(data, [2], samples=4, seed=1)
    assert draws.shape == (4, *data.shape) and draws.dtype == np.uint8
    assert (np.delete(draws, 2, 2) == np.delete(data.to_array(), 2, 1)).all()
    np.testing.assert_array_equal(draws, dot_model.predict(data, [2], samples=4, seed=1))
    assert (draws != dot_model.predict(data, [2], samples=4, seed=2)).any()
    np.testing.assert_array_equal(dot_model.predict(data), data.to_array())


def test_frames_are_brought_to_the_models_size_and_channels(dot_model, dots):
    data = dots(2, seed=1)
    large = data.to_array().repeat(2, 2).repeat(3, 3).repeat(3, 4)
    np.testing.assert_array_equal(dot_model.predict(large, [2]), dot_model.predict(data, [2]))


def test_inputs_are_asked_for_when_they_cannot_be_guessed(dot_model, dots):
    with pytest.raises(InputError, match="7 frames have no inputs"):
        dot_model.predict(dots(2, length=7).to_array(), [2])
    with pytest.raises(InputError, match="2 input"):
        dot_model.predict(Sequences(dots(1).to_array(), np.zeros((6, 2))), [2])


def test_an_unobserved_frame_has_no_concepts(dot_model, dots):
    data = dots(2, seed=1)
    concepts = dot_model.encode(data.hide([3]))
    assert concepts.shape == (2, 6, 2, 1) and np.isnan(concepts[:, 3]).all()
    np.testing.assert_allclose(concepts[:, :3], dot_model.encode(data)[:, :3], atol=1e-6)
