"""Effect handlers that name and tag the sample sites of laws."""

from collections.abc import Mapping
from typing import Any

import torch
from pyro.poutine import Trace
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.messenger import Messenger, block_messengers
from pyro.poutine.util import site_is_subsample
from torch import Tensor


def is_latent(site: Any) -> bool:
    return site["type"] == "sample" and not (site["is_observed"] or site_is_subsample(site))


def can_sum_out(site: Mapping[str, Any]) -> bool:
    """Whether a program's site has few values, and is in none of the program's own plates."""
    shape = site["fn"].batch_shape
    return site["fn"].has_enumerate_support and (len(shape) < 2 or shape[-2] == 1)


def conditions(prefix: str) -> dict[str, Tensor]:
    """The values that enclosing ``poutine.condition`` handlers give to sites under ``prefix/``."""
    kinds = ConditionMessenger, BlockMessenger
    with block_messengers(lambda handler: isinstance(handler, kinds)) as handlers:
        found: dict[str, Any] = {}
    for handler in handlers:  # From the outermost, which has the last word.
        if isinstance(handler, BlockMessenger):
            site: Any = {"type": "sample", "is_observed": False, "infer": {}}
            found = {k: v for k, v in found.items() if not handler.hide_fn(site | {"name": k})}
        elif isinstance(data := handler.data, Trace):  # type: ignore[attr-defined]
            found = {k: node.get("value") for k, node in data.nodes.items()} | found
        else:
            found = dict(data) | found
    return {
        name.removeprefix(f"{prefix}/"): torch.as_tensor(value)
        for name, value in found.items()
        if name.startswith(f"{prefix}/") and value is not None
    }


class Tag(Messenger):
    """Adds plain values to each site's ``infer``, for the objective to read."""

    def __init__(self, **tags: Any) -> None:
        super().__init__()
        self.tags = tags

    def _pyro_post_sample(self, msg: Any) -> None:
        # Afterwards, because replay replaces the model's dict with the guide's.
        for key, value in self.tags.items():
            msg["infer"].setdefault(key, value)


class Scope(Tag):
    """Puts a program's sites and plates under ``prefix/``.

    :param values: by the program's own names. Any outer handler may still overrule them.
    :param sum_out: mark the discrete sites for enumeration.
    """

    def __init__(
        self, prefix: str, values: Mapping[str, Tensor] | None = None, sum_out: bool = False
    ) -> None:
        super().__init__(role="function", law=prefix.partition("/")[0], sampled=True, program=True)
        self.prefix, self.values, self.sum_out = f"{prefix}/", values or {}, sum_out
        self.drawn: dict[str, Tensor] = {}
        """The latent sites' values, by the program's own names."""

    def _pyro_sample(self, msg: Any) -> None:
        if is_latent(msg) and msg["name"] in self.values:
            msg["value"] = self.values[msg["name"]]
        elif is_latent(msg) and self.sum_out and can_sum_out(msg):
            msg["infer"]["enumerate"] = "parallel"
        msg["name"] = self._scoped(msg["name"])
        frames = msg["cond_indep_stack"]
        msg["cond_indep_stack"] = tuple(f._replace(name=self._scoped(f.name)) for f in frames)

    def _pyro_post_sample(self, msg: Any) -> None:
        super()._pyro_post_sample(msg)
        if is_latent(msg):
            self.drawn[msg["name"].removeprefix(self.prefix)] = msg["value"]

    def _scoped(self, name: str) -> str:
        return self.prefix + name.removeprefix(self.prefix)  # poutine.do sends a site round twice.
