"""The contracts of encoders, decoders and pixel likelihoods."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor, nn

from clap_pyro.nets import Autoencoder, PixelLikelihood
from clap_pyro.nets.base import as_evidence
from clap_pyro.runtime.checkpoints import Checkpoint
from clap_pyro.testing.laws import ContractError
from clap_pyro.vision.frames import ImageShape

_FRAMES = 5


def check_encoder(
    encoder: type[nn.Module], shape: ImageShape = (32, 48, 3), code_size: int = 6, **options: Any
) -> None:
    """Raise :class:`ContractError` unless ``encoder(shape, code_size, **options)`` passes."""
    _check_half("encoder", lambda: encoder(shape, code_size, **options), shape, code_size)


def check_decoder(
    decoder: type[nn.Module], shape: ImageShape = (32, 48, 3), code_size: int = 6, **options: Any
) -> None:
    """Raise :class:`ContractError` unless ``decoder(shape, code_size, **options)`` passes."""
    _check_half("decoder", lambda: decoder(shape, code_size, **options), shape, code_size)


def check_likelihood(
    likelihood: type[PixelLikelihood], shape: ImageShape = (8, 16, 3), **options: Any
) -> None:
    """Raise :class:`ContractError` unless ``likelihood(shape, **options)`` passes."""
    with _check("shapes"):
        module = _shaken(likelihood(shape, **options))
        frames = torch.rand(2, _FRAMES, 1, *shape).mul(255).round() / 255
        frames[..., 0, :, :], frames[..., 1, :, :] = 0, 1
        pixels = module(frames, 0.1)
        _require(isinstance(pixels, TorchDistributionMixin), "return one of pyro.distributions")
        _require(pixels.event_shape == shape, "the event must be a frame: use to_event(3)")
        for found in (pixels.sample().shape, pixels.mean.shape):
            _require(found == frames.shape, f"a draw or the mean has the shape {tuple(found)}")
    with _check("independence"):
        alone = module(frames[:1, :1], 0.1).log_prob(frames[:1, :1])
        _same(alone, pixels.log_prob(frames)[:1, :1], "a frame's score depends on the others")
    with _check("fit"):
        worse = module(1 - frames, 0.1).log_prob(frames) < pixels.log_prob(frames)
        _require(bool(worse.all()), "a frame's negative scores as well as the frame itself")
    with _check("gradients"):
        means = (2 * torch.rand_like(frames) - 0.5).requires_grad_()  # Decoders may overshoot.
        _check_gradients(module, module(means, 0.1).log_prob(frames), means)
    with _check("saving"):
        again = _reloaded(module, likelihood(shape, **options))
        _same(again(frames, 0.1).log_prob(frames), module(frames, 0.1).log_prob(frames), _STATE)


_STATE = "a reloaded copy differs: keep all state in parameters or buffers"


def _check_half(
    half: str, make: Callable[[], nn.Module], shape: ImageShape, code_size: int
) -> None:
    def new() -> nn.Module:
        network = make()
        network = getattr(network, half) if isinstance(network, Autoencoder) else network
        # The checks are of the values, so an encoder's deviations are set aside.
        network.register_forward_hook(lambda _, __, result: as_evidence(result).value)
        with torch.no_grad():  # A lazy layer has no weights until it has run.
            network.eval()(given)
        return network

    with _check("shapes"):
        frames, codes = torch.rand(_FRAMES, *shape), torch.randn(_FRAMES, code_size) / 2
        given, wanted = (frames, codes) if half == "encoder" else (codes, frames)
        network = new()
        Autoencoder(shape, network, nn.Identity()).calibrate(torch.rand(64, *shape))
        network = _shaken(network)
        for count in (_FRAMES, 1):
            found, right = tuple(network(given[:count]).shape), tuple(wanted[:count].shape)
            _require(found == right, f"the result is {found}, not {right}")
    with _check("repeatability"):
        kept = given.clone()
        result = network(given)
        _same(given, kept, "it changes its argument")
        _same(network(given), result, "in evaluation mode, it must draw no noise")
    with _check("independence"):
        _same(network(given[:2]), result[:2], "in evaluation mode, a frame affects the others")
    with _check("gradients"):
        source = given.requires_grad_() if half == "decoder" else None
        _check_gradients(network, network.train()(given), source)
    with _check("saving"):
        _same(_reloaded(network, new())(given), network.eval()(given), _STATE)


def _check_gradients(module: nn.Module, result: Tensor, source: Tensor | None) -> None:
    _require(bool(result.isfinite().all()), "the result is not finite")
    if result.requires_grad:
        (result * torch.randn_like(result)).sum().backward()
    tensors: dict[str, Tensor] = dict(module.named_parameters())
    if source is not None:
        _require(source.grad is not None and bool(source.grad.any()), "none reaches its input")
        tensors["its input"] = source
    for name, tensor in tensors.items():
        _require(tensor.grad is not None or not tensor.requires_grad, f"{name} is unused")
        finite = tensor.grad is None or bool(tensor.grad.isfinite().all())
        _require(finite, f"the gradient of {name} is not finite")


@torch.no_grad()
def _shaken(module: nn.Module) -> nn.Module:
    """Weights that start at zero could hide a fault."""
    for parameter in module.parameters():
        parameter.add_(0.01 * torch.randn_like(parameter))
    return module.eval()


def _reloaded(module: nn.Module, fresh: nn.Module) -> nn.Module:
    Checkpoint.of({}, network=module.state_dict()).restore(fresh)
    return fresh.eval()


@contextmanager
def _check(name: str) -> Iterator[None]:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(sum(name.encode()))  # So a second copy starts unlike.
        try:
            yield
        except Exception as error:
            raise ContractError(f"{name}: {error}") from error


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _same(first: Tensor, second: Tensor, complaint: str) -> None:
    _require(torch.allclose(first, second, rtol=1e-3, atol=1e-4), complaint)
