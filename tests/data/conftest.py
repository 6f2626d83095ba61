import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / ".cache"
    monkeypatch.setenv("CLAP_PYRO_CACHE", str(folder))
    return folder


@pytest.fixture
def sample_data():
    if "CLAP_PYRO_TEST_DATA" not in os.environ:
        pytest.skip("CLAP_PYRO_TEST_DATA does not name the folder of sample data")
    return Path(os.environ["CLAP_PYRO_TEST_DATA"])


@pytest.fixture
def rgb():
    """Two sequences of 11 frames, 6 × 8, with few enough colours for a palette."""
    return np.random.default_rng(0).integers(0, 256, (2, 11, 6, 8, 3), dtype=np.uint8)


@pytest.fixture
def ramp():
    """Sixty flat frames, of which frame n has the grey 4n, so that a frame says which it is."""
    return np.broadcast_to(4 * np.arange(60, dtype=np.uint8)[:, None, None, None], (60, 32, 48, 3))


@pytest.fixture
def numbers():
    """Which frames of ``ramp`` were read."""
    return lambda data: np.rint(data.to_array()[0].mean((1, 2, 3)) / 4).astype(int).tolist()


@pytest.fixture
def write_folder(tmp_path):
    def write(images, pattern="s{s}_frame{n}.png", to_image=Image.fromarray, first=0):
        root = tmp_path / "frames"
        for s, frames in enumerate(images):
            for n, frame in enumerate(frames):
                path = root / pattern.format(s=s, n=n + first)
                path.parent.mkdir(parents=True, exist_ok=True)
                to_image(frame[..., 0] if frame.shape[-1] == 1 else frame).save(path)
        return root

    return write


@pytest.fixture(scope="session")
def blobs():
    """Sequences of a soft spot that drifts, each with its own path, size and colour."""

    def draw(count, length, height, width, channels=1, seed=0):
        rng = np.random.default_rng(seed)
        start, end = rng.uniform(0.15, 0.85, (2, count, 1, 2)) * (height, width)
        path = start + (end - start) * np.linspace(0, 1, length)[:, None]
        offsets = np.indices((height, width)) - path[..., None, None]
        spot = np.exp(-(offsets**2).sum(2) / rng.uniform(15, 40, (count, 1, 1, 1)))
        return (spot[..., None] * rng.uniform(120, 255, (count, 1, 1, 1, channels))).astype(
            np.uint8
        )

    return draw
