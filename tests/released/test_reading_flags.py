"""Flags that a released run remembers still mean what they meant then."""

import numpy as np
import pytest
import tifffile

from clap_pyro.data import ReadOptions, read
from clap_pyro.runtime.reading import ReadRecord


def as_before(path, form, **flags):
    return read(
        path, ReadRecord(form=form, flags=flags).applied(path, ReadOptions(), resuming=True)
    )


@pytest.mark.parametrize(
    ("pixel_format", "form", "white"),
    [("gray12le", "deep videos", 65535), ("yuv420p10le", "videos", 255), ("bgr0", "videos", 255)],
)
def test_a_range_was_of_scaled_values(write_video, tmp_path, pixel_format, form, white):
    frames = np.full((2, 16, 16, 3), 100, np.uint8)
    path = write_video(tmp_path / "a.mkv", frames, None, "ffv1", pixel_format)
    assert as_before(path, form, pixel_range=[0, white / 2]).images.mean() == pytest.approx(
        200, abs=3
    )


def test_a_stack_had_no_clock(tmp_path):
    stated = {"axes": "TYX", "finterval": 0.05}
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 8, 8), np.uint8), imagej=True, metadata=stated)
    (tmp_path / "a.csv").write_text("time\n0\n2\n4\n6\n8")
    data = as_before(tmp_path / "a.tif", "stacks", seconds=True, start=0.1)
    assert data.inputs[:, 0].tolist() == [0, 2, 4, 6, 8]
