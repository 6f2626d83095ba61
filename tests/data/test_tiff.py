"""TIFF's axes and colour modes, deep colour, and orientation."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from clap_pyro.data import ReadOptions, read
from clap_pyro.errors import ClapWarning, InputError


@pytest.mark.parametrize(
    "kind", [{"imagej": True}, {"ome": True}, {"imagej": True, "truncate": True}]
)
def test_hyperstacks(tmp_path, rgb, kind):
    path = tmp_path / "a.tif"

    def stack(array, axes, **options):
        tifffile.imwrite(path, array, photometric="minisblack", metadata={"axes": axes}, **kind)
        return read(path, ReadOptions(**options)).images

    grey, planes = rgb[..., 0], np.moveaxis(rgb[0], 3, 1)
    for axes in ("TYX", "ZYX", "CYX"):
        assert np.array_equal(stack(grey[0], axes), rgb[:1, ..., :1])
    assert np.array_equal(stack(planes, "TCYX"), rgb[:1])
    assert np.array_equal(stack(planes[:, :2], "TCYX"), rgb[:1] * [1, 1, 0])
    for axes, array in (("TZYX", grey.swapaxes(0, 1)), ("TCYX", grey)):
        with pytest.raises(InputError, match=f"{axes}.*--layout NSHW"):
            stack(array, axes)
    assert np.array_equal(stack(grey.swapaxes(0, 1), "TZYX", layout="NSHW"), rgb[..., :1])
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(InputError, match="truncated"):
        read(path, ReadOptions(layout="NSHW"))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "CMYK"])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_every_mode_reads_as_pillow_shows_it(tmp_path, rgb, mode, compression):
    pages = [Image.fromarray(frame).convert(mode) for frame in rgb[0]]
    pages[0].save(
        tmp_path / "a.tif", save_all=True, append_images=pages[1:], compression=compression
    )
    shown = np.stack([page.convert("RGB") for page in pages])
    assert (read(tmp_path / "a.tif").images[0] == shown).all()


def test_float_colour(tmp_path, rgb):
    tifffile.imwrite(tmp_path / "a.tif", np.float32(rgb / 255), photometric="rgb")
    assert np.array_equal(read(tmp_path / "a.tif").images, rgb)


@pytest.mark.parametrize("suffix", ["tif", "png", "ppm"])
def test_deep_colour_keeps_its_low_byte(tmp_path, rgb, suffix):
    for index, frame in enumerate(np.rint(rgb[0] / 255 * 4095).astype(np.uint16)):
        encoded = {
            "tif": imagecodecs.tiff_encode(frame),
            "png": imagecodecs.png_encode(frame),
            "ppm": b"P6 8 6 65535\n" + frame.astype(">u2").tobytes(),
        }
        (tmp_path / f"{index}.{suffix}").write_bytes(encoded[suffix])
    assert np.array_equal(read(tmp_path, ReadOptions(pixel_range=(0, 4095))).images, rgb[:1])
    with pytest.warns(ClapWarning, match="--pixel-range 0 4095"):
        read(tmp_path)


@pytest.mark.parametrize("suffix", ["tif", "png", "webp"])
def test_every_orientation(tmp_path, rgb, suffix):
    path = tmp_path / f"0.{suffix}"
    for orientation in range(1, 9):
        image = Image.fromarray(rgb[0, 0, ..., 0])
        image.getexif()[0x0112] = orientation
        expected = np.asarray(ImageOps.exif_transpose(image))
        image.save(path, exif=image.getexif(), lossless=True)
        assert np.array_equal(read(path).images[0, 0, ..., 0], expected)
