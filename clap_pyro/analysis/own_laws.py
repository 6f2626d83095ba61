"""Summary the concepts whose own laws have named constants."""

from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from clap_pyro.laws import Points
from clap_pyro.laws.program import ProgramGroup
from clap_pyro.laws.readable import Auto
from clap_pyro.laws.readable.mixture import FormMixture
from clap_pyro.laws.readable.series import Series
from clap_pyro.laws.readable.summary import DRAWS, Summary, intervals, read, shares_left, summarise
from clap_pyro.laws.values import centre
from clap_pyro.runtime.abilities import HasLaws
from clap_pyro.runtime.feed import Feed
from clap_pyro.runtime.windows import chunks


def all_points(feed: Feed, codes: Tensor, rows: Any = slice(None)) -> Points:
    """The observed frames of these sequences, as a law group takes them."""
    x = torch.from_numpy(feed.domain.scaling.features(feed.inputs[rows])).to(codes.device)
    z = codes[rows]
    return Points(x.unsqueeze(-2), z.nan_to_num(0), z[..., :1, 0].isfinite())


def read_own_law(network: HasLaws, feed: Feed, codes: Tensor) -> dict[int, list[list[Summary]]]:
    """For each such concept, each of its numbers' readings in each sequence.

    ``auto`` is not among them: it is tuned afresh on the sequences that are read.
    """
    found: dict[int, list[list[Summary]]] = {}
    for group in network.law_groups():
        law, size = group.function, network.concept_size
        skipped = isinstance(law, Auto) or law.whole_concepts or getattr(law, "pooled", False)
        if skipped or not isinstance(group, ProgramGroup):
            continue
        rows: list[list[Summary]] = []
        for part in chunks(len(codes), codes.shape[1]):
            points = all_points(feed, codes, part)
            if isinstance(law, FormMixture):
                rows += read([(law, 1.0)], group.own_points(points))
            else:
                rows += _read_program(group, points)
        if any(reading.constants for row in rows for reading in row):
            numbers = [list(readings) for readings in zip(*rows, strict=True)]
            found |= {a: numbers[i * size : (i + 1) * size] for i, a in enumerate(group.concepts)}
    return found


def _read_program(group: ProgramGroup, points: Points) -> list[list[Summary]]:
    """Any program's constants are those of its sites that hold one number for a sequence."""
    own = group.own_points(points)
    batch, _, numbers = own.mask.shape
    no_targets = Points(points.x[:, :1], points.z[:, :1], points.mask[:, :1])
    with (
        poutine.trace() as tracer,
        pyro.plate("draws", DRAWS, dim=-4),
        pyro.plate("batch", batch, dim=-3),
    ):
        drawn = group.model(points, no_targets, None)
    sites: dict[str, Any] = {
        name: tracer.trace.nodes[f"{group.name}/{name}"] for name in group.structure.event_dims
    }
    summary = summarise(
        {
            name: site["value"].double().expand(DRAWS, batch, 1, numbers)[:, :, 0]
            for name, site in sites.items()
            if not site["fn"].event_dim and site["fn"].batch_shape[-2] == 1
        }
    )
    curve = centre(drawn.values.fn).expand(DRAWS, -1, -1, -1).double().mean(0)[:, :-1].mT
    series = Series.of(own.x.transpose(1, 2), own.z[..., 0].mT, own.mask.mT)
    misses = series.z - curve.take_along_dim(series.order, -1)
    left = torch.cat(shares_left(series, misses, own.mask.new_zeros(numbers)), -1)
    name = type(group.function).__name__
    return [
        [
            Summary(name, 1.0, intervals(summary, s, a), "", *left[s, a].tolist())
            for a in range(numbers)
        ]
        for s in range(batch)
    ]
