"""One table from those of several files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from clap_pyro.concepts import Concept, Concepts, owned_name


def joined(tables: Sequence[Concepts]) -> Concepts | None:
    """Their sequences, one after another, with each concept absent where its table lacks it.

    It is None if there are none, or if their inputs or their concepts' units disagree.
    """
    tables = [table.in_units() for table in tables]
    has_many = any((c.thing or 0) > 1 for table in tables for c in table.concepts)
    concepts: dict[str, Concept] = {}
    columns = []
    for table in tables:
        own = list(table.concepts)
        if has_many and all((c.thing or 1) == 1 for c in own):  # Its one thing becomes the first.
            is_owned = [c.thing or c.kind == "place" for c in own]
            numbered = [replace(c, name=owned_name(c.name, 1), thing=1) for c in own]
            own = [
                new if owned else old
                for old, new, owned in zip(own, numbered, is_owned, strict=True)
            ]
        if any(concepts.setdefault(c.name, c).unit != c.unit for c in own):
            return None
        columns.append([list(concepts).index(c.name) for c in own])
    if len({(table.input_unit, table.inputs.shape[-1]) for table in tables}) != 1:
        return None
    shape = sum(map(len, tables)), max(table.observed.shape[1] for table in tables)
    values, deviations = np.full((2, *shape, len(concepts), 1), np.nan)
    inputs, observed = np.full((*shape, tables[0].inputs.shape[-1]), np.nan), np.zeros(shape, bool)
    start = 0
    for table, at in zip(tables, columns, strict=True):
        part = np.s_[start : (start := start + len(table)), : table.observed.shape[1]]
        values[part][:, :, at], deviations[part][:, :, at] = table.values, table.deviations
        inputs[part], observed[part] = table.inputs, table.observed
    return tables[0].replace(
        values=values,
        inputs=inputs,
        concepts=list(concepts.values()),
        deviations=deviations,
        observed=observed,
        sequences=[name for table in tables for name in table.sequences],
        zoom=1.0,
    )
