"""The interface of a latent random function: a law that is parsed, or one that is a program."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import pyro
import torch
from pyro.distributions import Normal
from pyro.distributions.torch_distribution import TorchDistributionMixin
from pyro.nn import PyroModule
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional as F

from clap_pyro.concepts import Concept, numbers_of
from clap_pyro.errors import InputError
from clap_pyro.laws.points import LawSpec, Points

CONTEXT_POINTS = 128


class RandomFunction(nn.Module):
    """A family of laws. To write one, subclass :class:`ProgramLaw` or :class:`ParsedLaw`.

    A direct subclass may use the members of either, and is a program if it has ``model``.
    Keyword-only arguments of ``__init__`` are the family's options.
    :func:`clap_pyro.testing.check_law` tests a subclass.
    """

    needs: ClassVar[Mapping[str, tuple[Any, Any]]] = {}
    """(least, most) for settings such as ``"model.sigma_z"``, with None for no bound. A preset
    that was tuned for another family is brought within them."""

    context_points: ClassVar[int] = CONTEXT_POINTS
    """The most context points that the law takes at once. Longer sequences go by windows."""

    widens: ClassVar[bool] = False
    """True if its intervals widen away from the data. Otherwise ``predict`` warns out there."""

    latent_at_targets: ClassVar[bool] = False
    """True where the latent describes only the given inputs, so new ones need a new inference."""

    serves: ClassVar[tuple[str, ...]] = ()
    """The names or kinds of the concepts that it is for. The other moving ones get ``auto``."""

    # The two subclasses describe these, and the methods below.
    estimator: ClassVar[Literal["closed", "sampled"]] = "closed"
    reads_targets: ClassVar[bool] = True
    whole_concepts: ClassVar[bool] = False
    pooled: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if PyroModule in cls.__mro__[: cls.__mro__.index(RandomFunction)]:
            raise InputError(f"In the bases of {cls.__name__}, put PyroModule last.")

    def __init__(self, spec: LawSpec) -> None:
        super().__init__()
        self.spec = spec

    def model(self, x: Tensor) -> Distribution:
        raise NotImplementedError

    def guide(self, points: Points) -> None:
        raise NotImplementedError

    def evidence(self, points: Points) -> Tensor:
        raise NotImplementedError

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin | None:
        return None

    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Distribution:
        raise NotImplementedError


class ParsedLaw(RandomFunction):
    """A law that is parsed from its points, as the paper's are.

    The model parses the context, giving p(f | z_C, x_C), and the guide parses all points with the
    same weights, giving q(f | z, x).
    """

    estimator: ClassVar[Literal["closed", "sampled"]] = "closed"
    """Use "sampled" where the latent follows the sampled targets closely, as a GP's does."""

    reads_targets: ClassVar[bool] = True
    """False for a law without a latent whose prediction the guide takes in place of the encoder's
    means. Its concepts then carry only what the context and the input tell of a target."""

    has_prior: ClassVar[bool] = False
    """True if what it gives for an empty context is a prior, which ``sample`` may draw from."""

    def parse(self, points: Points, x_target: Tensor) -> TorchDistributionMixin | None:
        """The latent's distribution, with batch shape ``(..., batch, 1, concept)``, or None."""
        return None

    @abstractmethod
    def predict(self, latent: Tensor | None, context: Points, x_target: Tensor) -> Distribution:
        """p(z_t | f, z_C, x_C, x_t), whose values are ``(..., batch, target, concept, dim)``."""


class ProgramLaw(RandomFunction):
    """A law that is a Pyro program, with priors. Only :meth:`model` is required."""

    whole_concepts: ClassVar[bool] = False
    """True for a program about whole concepts, whose values have the event shape ``(dim,)``.
    Otherwise it is about one number, and its concept axis has ``spec.numbers`` entries."""

    pooled: ClassVar[bool] = False
    """True to have the guide give each target the context's average, not its own value."""

    shared_numbers: ClassVar[int | None] = None
    """The most numbers that the shared sites are fitted to, for a law that is dear to evaluate."""

    @abstractmethod
    def model(self, x: Tensor) -> Distribution:
        """Sample the law's sites, and return the distribution of its values at ``x``.

        It runs in the batch and concept plates, so a scalar site is ``(..., batch, 1, concept)``
        and broadcasts with ``x[..., 0]``, which is ``(..., batch, point, concept)``.
        """

    def shared_model(self) -> Mapping[str, Tensor]:
        """Sample the constants that all sequences share, and return them by name.

        It runs outside the batch plate. :meth:`model` takes the result as keyword arguments.
        """
        return {}

    @classmethod
    def options_for(cls, spec: LawSpec, points: Points, **given: Any) -> dict[str, Any]:
        """The ``given`` options, with any that the law takes from a table's points."""
        return given

    def shared_start(self, points: Points) -> Mapping[str, Tensor | float]:
        """Rough values of shared sites, given many sequences. They spare the fit its search."""
        raise NotImplementedError

    def guide(self, points: Points) -> None:
        """Sample the sites of :meth:`model` given the points. Without it, one is computed."""
        raise NotImplementedError

    def evidence(self, points: Points) -> Tensor:
        """The exact log marginal likelihood of the points, ``(..., batch, 1, concept)``.

        A law that has it trains on :meth:`log_predictive`, and samples its sites only to predict.
        """
        raise NotImplementedError

    def log_predictive(self, context: Points, target: Points) -> Tensor:
        """log p(z_T | z_C), shaped as the evidence. It must integrate to 1 over the targets."""
        return self.evidence(context.join(target)) - self.evidence(context)

    def tune_priors(self, points: Points, encoder_is_fixed: bool) -> None:
        """Move priors that are kept in buffers toward these points, after a training step.

        :param encoder_is_fixed: true where the laws train alone, and so can afford more work.
        """


class JointLaw(ProgramLaw):
    """A program about several concepts at once. Its sites belong to the group.

    A scalar site is ``(..., batch, 1, 1)``, so it broadcasts over the concepts.
    """

    unfolds: ClassVar[bool] = False
    """True where an error in the constants grows with time, as it does in a differential
    equation. The first points are then fitted first, and in double precision."""

    follows_points: ClassVar[bool] = False
    """True if each concept keeps to its own points, so that one can be swapped without the rest."""

    def each(self, name: str, prior: TorchDistributionMixin) -> Tensor:
        """A site with a value for each concept, or for each entry of a vector ``prior``.

        Returns ``(..., batch, 1, concept or entry)``.
        """
        if prior.event_shape or len(prior.batch_shape) > 1:
            raise mistake(self, f"the prior of {name!r} must be fixed. Scale what `each` returns")
        fn = prior if prior.batch_shape else prior.expand([self.spec.numbers])
        infer: Any = {"each_concept": True} if fn.batch_shape[0] == self.spec.numbers else {}
        value = pyro.sample(name, fn.to_event(1), infer=infer)
        return value.squeeze(-2) if value.dim() > 1 else value


def defines(law: RandomFunction | type, method: str) -> bool:
    """Whether the law has its own version of this method."""
    defaults = (getattr(base, method, None) for base in (RandomFunction, ParsedLaw, ProgramLaw))
    return getattr(law if isinstance(law, type) else type(law), method, None) not in (
        None,
        *defaults,
    )


def served_by(
    law: type[RandomFunction], described: Sequence[Concept], offered: Sequence[int]
) -> list[int]:
    """Those of the ``offered`` concepts that the law is for, in the order of its ``serves``."""
    try:
        wanted = numbers_of(described, law.serves, keeps_order=True) or offered
    except InputError as error:
        raise InputError(f"The law {law.__name__} serves {law.serves}. {error}") from None
    if not (served := [a for a in dict.fromkeys(wanted) if a in offered]):
        raise InputError(f"The law {law.__name__} serves {law.serves}, but is given none of them.")
    return served if issubclass(law, JointLaw) else sorted(served)


def mistake(law: RandomFunction, cause: str) -> InputError:
    return InputError(f"The law {type(law).__name__}: {cause}.")


def latent_normal(parameters: Tensor) -> TorchDistributionMixin:
    """A diagonal Gaussian whose deviation stays within the paper's [0.01, 3]."""
    loc, raw = parameters.chunk(2, -1)
    return Normal(loc, 0.01 + 2.99 * torch.sigmoid(raw - 2)).to_event(1)


def learned_scale(raw: Tensor, sigma_z: float) -> Tensor:
    """A deviation that is never below the encoder's own."""
    return sigma_z + F.softplus(2 * raw - 1)


def beside(per_sequence: Tensor, per_target: Tensor) -> Tensor:
    """Join a value with a point axis of 1 to each target's."""
    return torch.cat([per_sequence.expand(*per_target.shape[:-1], -1), per_target], -1)
