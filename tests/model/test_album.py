"""The Gaussian process through each pixel, as a predictor and as a retouching of the decoder."""

import numpy as np
import pytest
import torch

import clap_pyro
from clap_pyro.data.album import Album, interpolated
from clap_pyro.data.episodes import Episode, gather
from clap_pyro.scores import nearest_frame, pixel_process, sse

pytestmark = pytest.mark.filterwarnings("ignore:The model does not beat")


def waves(t):
    return torch.sin(3 * t + torch.linspace(0, 6, 50))


def test_smooth_pixels_are_interpolated_and_masked_ones_do_not_count():
    t, wanted = torch.linspace(-1, 1, 14).view(1, -1, 1), torch.tensor([[[0.03], [-0.5]]])
    mask, pictures = torch.arange(14)[None] != 5, waves(t)
    pictures[0, 5] = 100
    assert torch.allclose(interpolated(t, pictures, mask, wanted), waves(wanted), atol=0.01)


def test_noise_is_not_copied():
    t, noise = torch.linspace(-1, 1, 14).view(1, -1, 1), torch.randn(1, 14, 500)
    assert interpolated(t, noise, torch.ones(1, 14).bool(), t).std() < 0.1


@pytest.mark.parametrize("spacing", [0.1, 1e-4])
def test_the_predictor_fills_a_gap_far_better_than_the_nearest_frame(spacing):
    n = torch.arange(16.0)
    images = (0.5 + 0.4 * waves(n[:, None] / 7)).view(16, 5, 10, 1)
    x, hidden = spacing * n.view(1, -1, 1).numpy(), np.isin(np.arange(16), [6, 7, 8])[None]
    episode = Episode(gather(x, ~hidden, images=lambda _, at: images[at]), gather(x, hidden))
    ours, nearest = (sse(p(episode)[0], images[6:9]).sum() for p in (pixel_process, nearest_frame))
    assert ours < 0.001 * nearest


def test_an_album_keeps_evenly_spread_real_frames_with_their_own_codes():
    mask = torch.stack([torch.arange(96) % 2 == 0, torch.arange(96) > 93, torch.zeros(96).bool()])
    codes = torch.arange(96.0).expand(3, -1).unsqueeze(-1)
    album = Album.of(lambda _, points: points.view(-1, 1, 1, 1), codes, mask)
    assert album.frames[0].flatten().tolist() == list(range(0, 96, 4))
    assert album.mask.sum(1).tolist() == [24, 2, 0]
    assert album.codes[album.mask].flatten().tolist() == album.frames[album.mask].flatten().tolist()


@pytest.fixture(scope="module")
def model(dots, tmp_path_factory):
    out = tmp_path_factory.mktemp("learnt")
    return clap_pyro.train(dots(), out, preset="learnt", steps=150, progress_bar=False)


def marked(data):
    images = data.to_array().copy()
    images[:, :, :2, :2] = 60
    return clap_pyro.Sequences(images, data.inputs)


def test_a_mark_that_training_never_saw_is_drawn_and_swaps_with_the_look(model, dots):
    plain = dots(4, seed=1)
    assert model.predict(marked(plain), [2])[:, 2, :2, :2].mean() == pytest.approx(60, abs=5)
    given = clap_pyro.edit(model, plain, [(marked(plain), "still")])
    taken = clap_pyro.edit(model, marked(plain), [(plain, "still")])
    assert given[:, :, :2, :2].mean() == pytest.approx(60, abs=5)
    assert taken[:, :, :2, :2].mean() < 5


def test_a_hidden_frame_is_not_in_the_album(model, dots):
    data = dots(4, seed=1)
    images = data.to_array().copy()
    images[:, 2] = 255
    other = clap_pyro.Sequences(images, data.inputs)
    assert np.array_equal(model.predict(data, [2])[:, 2], model.predict(other, [2])[:, 2])


def test_the_pyro_model_draws_from_the_album_too(model, dots):
    with torch.no_grad():
        drawn = model.network.model(model.episode(marked(dots(4, seed=1)), [2]))
    assert drawn[:, 0, :2, :2].mean() == pytest.approx(60 / 255, abs=0.02)
