import os
import subprocess
import sys
import warnings
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyro
import pytest
import torch

import clap_pyro
from clap_pyro.data.episodes import Episode, gather
from clap_pyro.runtime.build import build
from clap_pyro.runtime.config import ModelConfig

ROOT = Path(__file__).parents[1]
SMALL_NETWORKS = {"patch": {"encoder_width": 32, "decoder_width": 32, "decoder_features": 8}}


@pytest.fixture(scope="session", autouse=True)
def _private_session(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLAP_PYRO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        torch.set_num_threads(1)
        yield


@pytest.fixture(autouse=True)
def _seeded_and_scoped():
    torch.manual_seed(0)
    with pyro.get_param_store().scope():
        yield


def _dots(count=60, length=6, seed=0):
    """A blurred dot of constant brightness crosses a 16 × 16 frame at a constant speed."""
    rng = np.random.default_rng(seed)
    start, end, brightness = rng.uniform([3, 3, 0.5], [13, 13, 1], (count, 3)).T[..., None]
    x = start + (end - start) * np.linspace(0, 1, length)
    rows, columns = np.mgrid[:16, :16]
    images = np.exp(-((columns - x[..., None, None]) ** 2 + (rows - 8) ** 2) / 8)
    images = (255 * images * brightness[..., None, None]).astype(np.uint8)[..., None]
    factors = np.stack([x, np.broadcast_to(brightness, x.shape)], -1)
    return clap_pyro.Sequences(images, 0.5 * np.arange(length), None, factors, ("x", "light"))


@pytest.fixture(scope="session")
def dots():
    return _dots


@pytest.fixture(scope="session")
def quick_train():
    """Train small networks for a few steps, where losing to the nearest frame is expected."""

    def train(data, out, config=None, **settings):
        small = {"model": {"concepts": 2, "concept_size": 1, "network_options": SMALL_NETWORKS}}
        merged = {name: {**small.get(name, {}), **part} for name, part in (config or {}).items()}
        settings = {"steps": None if "minutes" in settings else 5, "device": "cpu", **settings}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The model does not beat", clap_pyro.ClapWarning)
            return clap_pyro.train(data, out, config=small | merged, progress_bar=False, **settings)

    return train


@pytest.fixture(scope="session")
def dot_model(tmp_path_factory, quick_train):
    return quick_train(_dots(), tmp_path_factory.mktemp("dots") / "run", steps=600, law="gp")


@pytest.fixture(scope="session")
def make_network():
    def make(law="np", shape=(16, 16, 1), **settings):
        defaults = {"concepts": 2, "concept_size": 2, "network_options": SMALL_NETWORKS}
        return build(ModelConfig(law=law, **(defaults | settings)), shape, 1)

    return make


@pytest.fixture(scope="session")
def make_episode():
    """Sequences as text: c is context, t a target, and a dot a frame that is left out."""

    def make(*rows, shape=(16, 16, 1), answers=True, device="cpu"):
        roles = np.array([list(row) for row in rows or ("cctct", "tc.c.", "cttt.")])
        rng = np.random.default_rng(0)
        images = rng.integers(256, size=(*roles.shape, *shape), dtype=np.uint8)
        x = rng.uniform(-1, 1, (*roles.shape, 1))

        def fetch(*at):
            return torch.from_numpy(images[at]).to(device)

        return Episode(
            gather(x, roles == "c", device, images=fetch),
            gather(x, roles == "t", device, images=fetch if answers else None),
        )

    return make


@pytest.fixture(scope="session")
def write_video():
    def write(
        path,
        frames,
        milliseconds=None,
        codec="ffv1",
        pixel_format="bgr0",
        *,
        rate=25,
        form=None,
        tags=(),
        aspect=None,
        muxing=None,
        **coding,
    ):
        """``frames`` are RGB, or else already in the ``pixel_format``."""
        given = "rgb24" if frames.dtype == np.uint8 else pixel_format
        muxing = {"movflags": "use_metadata_tags"} if tags else muxing
        with av.open(str(path), "w", form, container_options=muxing) as container:
            container.metadata.update(tags)
            stream = container.add_stream(codec, rate=rate, options=coding)
            coder = stream.codec_context
            coder.height, coder.width, coder.pix_fmt = *frames.shape[1:3], pixel_format
            if milliseconds is not None:
                coder.time_base = Fraction(1, 1000)
            if aspect:
                coder.sample_aspect_ratio = aspect
            for index, pixels in enumerate(frames):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), given)
                frame.pts = index if milliseconds is None else milliseconds[index]
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
        return path

    return write


@pytest.fixture(scope="session")
def python():
    """Run Python in a fresh process, and return what it printed."""

    def run(*arguments, cwd=None):
        environment = {**os.environ, "PYTHONPATH": str(ROOT)}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=cwd,
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
