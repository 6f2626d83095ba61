"""GPyTorch's kernels in a program. Each of their priors becomes a sample site."""

import copy
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from clap_pyro.errors import InputError


def is_gpytorch(part: object) -> bool:
    return hasattr(part, "named_priors")


def sampled_covariance(kernel: Any, x: Tensor) -> Tensor:
    """``(..., batch, concept, point, point)``, with a kernel for each sequence and concept."""
    import gpytorch

    if kernel.batch_shape:
        raise InputError("Give GaussianProcess a kernel with no batch_shape. It makes the copies.")
    weights = {name: weight.double() for name, weight in kernel.named_parameters()}
    shapes, batches = {name: weight.shape for name, weight in weights.items()}, []
    for path, module, prior, *_ in kernel.named_priors():
        within, dot, name = path.removesuffix("_prior").rpartition(".")
        if (raw := f"{within}{dot}raw_{name}") not in weights:
            raise InputError(f"The prior {path} is on no one parameter, so it cannot be a site.")
        kernel.get_parameter(raw).requires_grad_(False)  # The site takes its place.
        size = weights[raw].numel()
        fn = _in_pyro(prior).expand([size]).to_event(1) if size > 1 else _in_pyro(prior)
        value = pyro.sample(f"{within}{dot}{name}", fn).double()
        value = value if size > 1 else value.unsqueeze(-1)
        value = (value + torch.zeros_like(x[..., :1, :, :1])).squeeze(-3)
        constraint = module.constraint_for_parameter_name(f"raw_{name}")
        value = constraint.inverse_transform(value) if constraint else value
        weights[raw] = value.reshape(*value.shape[:-1], *shapes[raw])
        batches.append(value.shape[:-1])
    inputs = x.transpose(-2, -3)
    batch = torch.broadcast_shapes(inputs.shape[:-2], *batches)
    weights = {name: weight.expand(*batch, *shapes[name]) for name, weight in weights.items()}
    batched = copy.deepcopy(kernel).double()
    for part in (batched, *batched.sub_kernels()):
        part.batch_shape = batch
    # Its own fast gradients cannot be differentiated twice, which Laplace's approximation needs.
    with gpytorch.settings.lazily_evaluate_kernels(False), gpytorch.settings.trace_mode(True):
        found = torch.func.functional_call(batched, weights, inputs.expand(*batch, -1, -1))
        return found.to_dense()


def unused_priors(law: nn.Module) -> list[str]:
    """Those of the law's GPyTorch parts that no run of it has made sites."""
    parts: list[Any] = list(filter(is_gpytorch, law.modules()))
    raws = [
        (name, getattr(part, f"raw_{name.removesuffix('_prior')}", None))
        for part in parts
        for name, owner, *_ in part.named_priors()
        if owner is part
    ]
    return [name for name, raw in raws if raw is None or raw.requires_grad]


def _in_pyro(prior: Any) -> Any:
    """GPyTorch's priors are PyTorch's distributions, and Pyro has each under the same name."""
    kind = next(c for c in type(prior).__mro__ if c.__module__.startswith("torch.distributions"))
    if kind is torch.distributions.Distribution:
        raise InputError(f"{type(prior).__name__} cannot be a site. Use a prior such as Gamma's.")
    names = [name for name in prior.arg_constraints if name not in ("probs", "logits")]
    return getattr(dist, kind.__name__)(**{name: getattr(prior, name).squeeze() for name in names})
