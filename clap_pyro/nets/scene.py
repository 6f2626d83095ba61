"""The networks ``scene``: a background, a camera, the light, and each kind of thing."""

from typing import Any, cast

from pydantic import ValidationError
from torch import Tensor

from clap_pyro.errors import InputError
from clap_pyro.nets.base import Autoencoder
from clap_pyro.nets.layers import InFloat32
from clap_pyro.nets.scene_networks import Scene
from clap_pyro.nets.scene_reader import SceneReader
from clap_pyro.vision.frames import Clip, ImageShape, as_float, to_uint8
from clap_pyro.vision.layout import Layout


class SceneAutoencoder(Autoencoder):
    """Things with a pose and a picture each, before a background. Concepts are single numbers.

    :param layout: a :class:`Layout`, which sets the number of concepts. ``--preset auto`` finds it.
    """

    separable = False
    leaves_out_absent = True

    def __init__(
        self, shape: ImageShape, code_size: int, *, layout: dict[str, Any] | None = None
    ) -> None:
        scene = Scene(shape, checked_layout(layout, shape, code_size))
        super().__init__(shape, SceneReader(scene), InFloat32(scene.decode))
        self.scene = scene
        self.steadies_look = any(thing.rehearsed for thing in scene.layout.things)
        describe(self, scene.layout)

    def calibrate(self, images: Tensor) -> None:
        """From frames alone. Training shows it whole sequences instead."""
        frames = to_uint8(as_float(images))
        cast(SceneReader, self.encoder).calibrate_on(
            [Clip.of(frame[None]) for frame in frames[:: -(-len(frames) // 256)]]
        )


def as_layout(layout: dict[str, Any] | None) -> Layout:
    try:
        return Layout(**layout or {})
    except ValidationError as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"model.network_options.scene.layout is wrong: {cause}") from None


def checked_layout(layout: dict[str, Any] | None, shape: ImageShape, code_size: int) -> Layout:
    checked = as_layout(layout)
    if code_size != (count := len(checked.concepts(shape[2]))):
        raise InputError(
            f"This scene's layout has {count} concepts of one number, not {code_size} "
            'numbers in all. Drop the setting, or set model.networks = "patch".'
        )
    return checked


def describe(networks: Autoencoder, layout: Layout) -> None:
    concepts = networks.descriptions = tuple(layout.concepts(networks.shape[2]))
    networks.angles = tuple(a for a, concept in enumerate(concepts) if concept.kind == "angle")
    places = [a for a, concept in enumerate(concepts) if concept.kind == "place"]
    networks.places = tuple(zip(places[::2], places[1::2], strict=True))
