"""A VAE as a Pyro model, and the study's six objectives for it."""

import math
from collections.abc import Callable
from typing import Any, Literal, get_args

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import Trace_ELBO
from torch import Tensor, nn
from torch.distributions import kl_divergence
from torch.func import functional_call

from clap_pyro.elbo import total_correlation
from clap_pyro.errors import InputError
from clap_pyro.reasoning.networks import Networks, image_networks
from clap_pyro.vision.frames import as_float

Method = Literal["beta-vae", "annealed-vae", "factor-vae", "beta-tcvae", "dip-vae-i", "dip-vae-ii"]

_CAPACITY_WEIGHT = 1000
_LEAST_LOG_PROBABILITY = math.log(1e-6)


class VAE(nn.Module):
    """z ~ N(0, I) and y ~ Bernoulli(decoder(z)), with a diagonal Gaussian guide.

    ``model`` and ``guide`` take images ``(batch, height, width, 3)``, uint8 or from 0 to 1.
    """

    def __init__(
        self, image_size: int = 64, latents: int = 10, networks: Networks = "patch"
    ) -> None:
        super().__init__()
        self.latents = latents
        self.networks = image_networks(networks, image_size, 2 * latents, latents)

    def posterior_dist(self, y: Tensor) -> dist.Normal:
        loc, log_variance = self.networks.encode(y).chunk(2, dim=-1)
        return dist.Normal(loc, (0.5 * log_variance).exp())

    def image_dist(self, z: Tensor) -> dist.Bernoulli:
        # Pixels lie between 0 and 1, where the log-probability is minus the cross-entropy.
        return dist.Bernoulli(logits=self.networks.decode(z), validate_args=False)

    def model(self, y: Tensor) -> None:
        pyro.module("vae_decoder", self.networks.decoder)
        y = as_float(y)
        with pyro.plate("batch", len(y), device=str(y.device)):
            z = pyro.sample("z", dist.Normal(y.new_zeros(self.latents), 1.0).to_event(1))
            pyro.sample("y", self.image_dist(z).to_event(3), obs=y)

    def guide(self, y: Tensor) -> None:
        pyro.module("vae_encoder", self.networks.encoder)
        with pyro.plate("batch", len(y), device=str(y.device)):
            pyro.sample("z", self.posterior_dist(y).to_event(1))


class VaeELBO(Trace_ELBO):
    """The loss R + penalty, where R and KL are means over the batch and s is ``strength``.

    ================ ==========================================================================
    ``beta-vae``     s · KL
    ``annealed-vae`` 1000 · abs(KL − s · ``annealing``); raise that attribute from 0 to 1
    ``factor-vae``   KL + s · TC, as the ``discriminator`` estimates it
    ``beta-tcvae``   KL + (s − 1) · TC, estimated on the batch
    ``dip-vae-i``    KL + s · Σ_{i≠j} C_ij² + 10 s · Σ_i (C_ii − 1)², C the means' covariance
    ``dip-vae-ii``   KL + s · Σ_{i≠j} C_ij² + s · Σ_i (C_ii − 1)², C the covariance of q(z)
    ================ ==========================================================================

    For FactorVAE the loss includes the discriminator's own. Each part sends gradients only to
    its own network, so one backward pass trains both.

    :param pixel_weight: multiplies R. With 4, a strength means at 32 pixels what it does at 64.
    """

    def __init__(
        self,
        method: Method,
        strength: float,
        discriminator: nn.Module | None = None,
        *,
        pixel_weight: float = 1.0,
    ) -> None:
        super().__init__(max_plate_nesting=1)
        if method not in get_args(Method):
            raise InputError(f"Unknown method {method!r}. Choose from {get_args(Method)}.")
        if (method == "factor-vae") != (discriminator is not None):
            raise InputError("Give factor-vae, and no other method, a discriminator of 2 logits.")
        self.method, self.strength, self.discriminator = method, strength, discriminator
        self.pixel_weight = pixel_weight
        self.annealing = 1.0
        self.penalty_weight = 1.0  # for a warm-up
        self.last_terms: dict[str, Tensor] = {}

    def terms(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> dict:
        """``reconstruction``, ``kl``, ``penalty`` and, for FactorVAE, ``discriminator``."""
        p, q = self._get_trace(model, guide, args, kwargs)
        z, posterior = q.nodes["z"]["value"], q.nodes["z"]["fn"]
        kl = kl_divergence(posterior, p.nodes["z"]["fn"]).mean()
        terms = {
            "reconstruction": -p.nodes["y"]["log_prob"].mean(),
            "kl": kl,
            "penalty": self._penalty(kl, z, posterior.base_dist),
        }
        if self.discriminator is not None:
            terms["discriminator"] = _discriminator_loss(self.discriminator, z.detach())
        return terms

    def differentiable_loss(
        self, model: Callable, guide: Callable, *args: Any, **kwargs: Any
    ) -> Tensor:
        terms = self.terms(model, guide, *args, **kwargs)
        self.last_terms = {name: term.detach() for name, term in terms.items()}
        loss = self.pixel_weight * terms["reconstruction"] + self.penalty_weight * terms["penalty"]
        return loss + terms.get("discriminator", 0.0)

    @torch.no_grad()
    def loss(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        return self.differentiable_loss(model, guide, *args, **kwargs).item()

    def loss_and_grads(self, model: Callable, guide: Callable, *args: Any, **kwargs: Any) -> float:
        if self.discriminator is not None:
            pyro.module("vae_discriminator", self.discriminator)  # so that SVI updates it too
        loss = self.differentiable_loss(model, guide, *args, **kwargs)
        loss.backward()
        return loss.item()

    def _penalty(self, kl: Tensor, z: Tensor, posterior: dist.Normal) -> Tensor:
        strength, loc, scale = self.strength, posterior.loc, posterior.scale
        if self.method == "beta-vae":
            return strength * kl
        if self.method == "annealed-vae":
            return _CAPACITY_WEIGHT * (kl - strength * self.annealing).abs()
        if self.method == "beta-tcvae":
            tc = total_correlation(z[..., None], loc[..., None], scale[..., None])
            return kl + (strength - 1) * tc
        if self.discriminator is not None:
            frozen = {name: p.detach() for name, p in self.discriminator.named_parameters()}
            joint, shuffled = functional_call(self.discriminator, frozen, z).unbind(-1)
            return kl + strength * (joint - shuffled).mean()
        covariance = (loc - loc.mean(0)).T @ (loc - loc.mean(0)) / len(loc)
        variance, weight = covariance.diagonal(), 10
        between = covariance.square().sum() - variance.square().sum()
        if self.method == "dip-vae-ii":
            variance, weight = variance + scale.square().mean(0), 1
        return kl + strength * (between + weight * (variance - 1).square().sum())


def _discriminator_loss(discriminator: nn.Module, z: Tensor) -> Tensor:
    shuffled = z.gather(0, torch.rand_like(z).argsort(0))
    log_p = discriminator(torch.stack([z, shuffled])).log_softmax(-1)
    log_p = log_p.clamp(min=_LEAST_LOG_PROBABILITY)
    return -0.5 * (log_p[0, :, 0].mean() + log_p[1, :, 1].mean())
