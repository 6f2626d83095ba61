"""What CLAP and its baselines share: a Pyro model of target frames given context frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate, count
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.params import param_with_module_name
from pyro.poutine.messenger import Messenger
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from clap_pyro.data.episodes import Episode, Evidence, FrameSet
from clap_pyro.laws.values import centre
from clap_pyro.nets.base import Autoencoder, MeasuringEncoder
from clap_pyro.nets.likelihoods import NormalLikelihood, PixelLikelihood
from clap_pyro.updates import after_gradient, in_training_step
from clap_pyro.vision.frames import ImageShape, as_float

_instances = count()


class UseMeans(Messenger):
    """An effect handler that gives the chosen sample sites their means.

    A discrete site gets its mode, and a site without a mean gets its median.
    """

    def __init__(self, chosen: Callable[[str], bool] = lambda name: True) -> None:
        super().__init__()
        self.chosen = chosen

    def _pyro_sample(self, msg: Any) -> None:
        is_draw = msg["value"] is None and isinstance(msg["fn"], torch.distributions.Distribution)
        if is_draw and self.chosen(msg["name"]):
            msg["value"], msg["done"] = centre(msg["fn"]), True


def real_frames(frames: FrameSet, partly: bool = False) -> Messenger:
    """A handler that masks out the padding, and frames that lack a concept.

    :param partly: keep those that have any.
    """
    mask: Any = (torch.any if partly else torch.all)(frames.concept_mask, -1, keepdim=True)
    return poutine.mask(mask=mask)


def shared_out(found: Evidence, sets: dict[str, FrameSet]) -> dict[str, FrameSet]:
    """Give each set its own rows of the evidence, which has theirs one after another."""
    ends = accumulate(len(frames.index) for frames in sets.values())
    return {
        name: frames.with_evidence(found[end - len(frames.index) : end])
        for (name, frames), end in zip(sets.items(), ends, strict=True)
    }


def _statistics(norm: nn.Module) -> list[Tensor]:
    return [buffer.clone() for buffer in norm.buffers()]


def _set_statistics(norm: nn.Module, values: list[Tensor]) -> None:
    for buffer, value in zip(norm.buffers(), values, strict=True):
        buffer.data.copy_(value)


class ConditionalModel(nn.Module, ABC):
    """A ``model`` and ``guide`` of p(y_T | y_C, x), with the targets' frames at ``y_target``."""

    mean_image: Tensor

    def __init__(self, shape: ImageShape, sigma_x: float) -> None:
        super().__init__()
        self.sigma_x = sigma_x
        self.likelihood: PixelLikelihood = NormalLikelihood(shape)
        self.register_buffer("mean_image", torch.zeros(shape))
        self.param_name: str | None = self._new_param_name()
        """The prefix in Pyro's param store, unique so that two models never share weights.
        None skips the store, for an optimiser that already holds the parameters."""

    @abstractmethod
    def model(self, episode: Episode) -> Tensor:
        """Return the targets' mean frames, ``(..., batch, target, height, width, channel)``."""

    @abstractmethod
    def guide(self, episode: Episode) -> None: ...

    @abstractmethod
    def encode(self, images: Tensor) -> Tensor:
        """``(..., height, width, channel)`` to ``(..., concept, dim)``."""

    def evidence(self, images: Tensor) -> Evidence:
        """:meth:`encode`'s values, with their deviations and presence where those are known."""
        return Evidence(self.encode(images))

    @property
    def measuring_encoder(self) -> MeasuringEncoder | None:
        """The encoder, if :meth:`encoded` can start from the frames' ``measures``."""
        return None

    def encoded(self, episode: Episode) -> Episode:
        """Add the encoder's evidence, in one pass.

        Give the result to both model and guide: they then build the same p(z_c | y_c), so the
        context term is exactly zero.
        """
        sets = {"context": episode.context, "target": episode.target}
        pending = {name: s.y for name, s in sets.items() if s.y is not None and s.loc is None}
        if not pending:
            return episode
        with self._keeping_statistics():
            found = self.evidence(torch.cat(list(pending.values())))
        return replace(episode, **shared_out(found, {name: sets[name] for name in pending}))

    def calibrate(self, images: Tensor) -> None:
        """Before training, start from the statistics of these frames."""
        self.mean_image.copy_(as_float(images).mean(0))
        for module in self.modules():
            if isinstance(module, Autoencoder):
                module.calibrate(images)

    def set_progress(self, progress: float) -> None:
        """Hear what share of the training budget is spent, for a model with its own schedule."""

    @torch.no_grad()
    def predict(self, episode: Episode, *args: Any, sample: bool = False) -> Tensor:
        """The mean prediction or, with ``sample``, one draw without pixel noise."""
        unknown = FrameSet(episode.target.x, episode.target.mask, episode.target.index)
        episode = replace(episode, target=unknown)
        with UseMeans(lambda name: name == "y_target" or not sample):
            return self.model(episode, *args).clamp(0, 1)

    def __getstate__(self) -> dict[str, Any]:
        for parameter in self.parameters():
            vars(parameter).pop("unconstrained", None)  # Pyro's weak reference cannot be pickled.
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.param_name = self.param_name and self._new_param_name()

    def _new_param_name(self) -> str:
        return f"{type(self).__name__.lower()}_{next(_instances)}"

    def _register(self, episode: Episode) -> None:
        """Show the weights to Pyro's optimisers, if the episode can train them."""
        answered = episode.target.y is not None or episode.target.loc is not None
        if self.param_name is None or not (answered and torch.is_grad_enabled()):
            return
        store = pyro.get_param_store()
        held = dict(store.named_parameters())
        for name, parameter in self.named_parameters():
            name = param_with_module_name(self.param_name, name)
            if held.get(name, parameter) is not parameter:  # A part has been replaced.
                del store[name]
            if parameter.requires_grad:
                pyro.param(name, parameter)

    @contextmanager
    def _keeping_statistics(self) -> Iterator[None]:
        """Outside a training step, batch norms move only once a gradient comes back to them."""
        may_be_scoring = self.training and not (in_training_step() and torch.is_grad_enabled())
        norms = [m for m in self.modules() if isinstance(m, _BatchNorm)] if may_be_scoring else []
        before = {norm: _statistics(norm) for norm in norms}
        outputs: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for norm in norms:
                note = norm.register_forward_hook(lambda norm, _, out: outputs.update({norm: out}))
                hooks.enter_context(note)
            yield
        for norm in filter(outputs.__contains__, norms):
            after_gradient(outputs[norm], partial(_set_statistics, norm, _statistics(norm)))
            _set_statistics(norm, before[norm])

    @contextmanager
    def _each_target(self, target: FrameSet) -> Iterator[None]:
        """The target plate, without its padding."""
        plate = pyro.plate("target", target.mask.shape[1], dim=-2)
        with plate, real_frames(target):
            yield

    def _sample_frames(
        self, packed_means: Tensor, target: FrameSet, name: str = "y_target"
    ) -> Tensor:
        """The frames' site. Call it inside the batch and point plates and the mask."""
        means = target.pad(packed_means, 3)
        seen = None if target.y is None else as_float(target.pad(target.y, 3)).unsqueeze(-4)
        pyro.sample(name, self.likelihood(means.unsqueeze(-4), self.sigma_x), obs=seen)
        return means
