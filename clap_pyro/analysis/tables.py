"""Concepts and law curves for xarray and pandas, with the user's inputs as coordinates."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.analysis.concepts import concept_table
from clap_pyro.analysis.editing import law_curves
from clap_pyro.analysis.table_laws import Source
from clap_pyro.concepts import Concepts
from clap_pyro.errors import InputError
from clap_pyro.laws import Law
from clap_pyro.runtime.trained import Data, TrainedModel

if TYPE_CHECKING:
    from pandas import DataFrame
    from xarray import Dataset

_DIMS = ("sequence", "frame", "concept", "dim")


def concepts_to_xarray(model: Source, data: Data | None = None) -> "Dataset":
    """The frames' concepts, ``z``, which is NaN where a frame does not show one.

    Its dims are sequence, frame, concept and dim. One input that all sequences share takes the
    frame's place, as ``input``.

    :param model: a model, with its ``data``. Or a table alone, which also gives each value's
        deviation, ``sd``, each concept's ``name`` and ``unit``, and each ``sequence_name``.
    """
    if isinstance(model, Concepts):
        if data is not None:
            raise InputError("A table of concepts needs no data. Leave it out.")
        variables = {
            "z": (_DIMS, model.values),
            "sd": (_DIMS, model.deviations),
            "name": ("concept", model.names),
            # Until in_units() applies a scale, the values are in a model's own numbers.
            "unit": ("concept", ["" if c.scale else c.unit for c in model.concepts]),
            "sequence_name": ("sequence", list(model.sequences)),
        }
        return _dataset(variables, model.inputs)
    if data is None:
        raise InputError("Give the data that the model is to encode.")
    table = concept_table(model, data)
    return _dataset({"z": (_DIMS, table.values.astype(np.float32))}, table.inputs)


def concepts_to_pandas(model: Source, data: Data | None = None) -> "DataFrame":
    """:func:`concepts_to_xarray`, with a row for each value that is present."""
    return _rows(concepts_to_xarray(model, data)).dropna(subset="z", ignore_index=True)


def curves_to_xarray(
    model: TrainedModel,
    laws: Sequence[Law],
    inputs: ArrayLike | None = None,
    *,
    level: float = 0.9,
    samples: int = 100,
    seed: int = 0,
) -> "Dataset":
    """:func:`law_curves` as ``mean``, ``draws``, and the central interval ``low`` to ``high``."""
    if samples < 1 or not 0 < level < 1:
        raise InputError("`samples` must be at least 1, and `level` between 0 and 1.")
    curves = law_curves(model, laws, inputs, samples=samples, seed=seed)
    low, high = curves.interval(level)
    variables = {"mean": (_DIMS, curves.mean), "low": (_DIMS, low), "high": (_DIMS, high)}
    at = model.domain.shaped(np.asarray(model.domain.inputs if inputs is None else inputs))
    return _dataset({**variables, "draws": (("draw", *_DIMS), curves.draws)}, at)


def curves_to_pandas(
    model: TrainedModel, laws: Sequence[Law], inputs: ArrayLike | None = None, **options: Any
) -> "DataFrame":
    """:func:`curves_to_xarray` without its draws: a row for each input, concept and dim."""
    return _rows(curves_to_xarray(model, laws, inputs, **options).drop_dims("draw"))


def input_coordinates(inputs: np.ndarray, dim: str) -> dict[str, Any]:
    """``(sequence, frame, input)`` as ``input``, or as ``input_0``, ``input_1`` and so on."""
    shared = bool((inputs == inputs[:1]).all())
    names = ["input"] if inputs.shape[-1] == 1 else [f"input_{i}" for i in range(inputs.shape[-1])]
    return {
        name: (dim, column[0]) if shared else (("sequence", dim), column)
        for name, column in zip(names, np.moveaxis(inputs, -1, 0), strict=True)
    }


def optional(package: str) -> Any:
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {package}: in the clone, pip install '.[inspect]'."
        ) from error


def _dataset(variables: dict[str, Any], inputs: np.ndarray) -> "Dataset":
    dataset = optional("xarray").Dataset(variables, input_coordinates(inputs, "frame"))
    dataset = dataset.assign_coords({dim: np.arange(size) for dim, size in dataset.sizes.items()})
    if "input" in dataset.coords and dataset["input"].ndim == 1:
        return dataset.swap_dims(frame="input")
    return dataset


def _rows(dataset: "Dataset") -> "DataFrame":
    order = ["sequence", "input" if "input" in dataset.dims else "frame", "concept", "dim"]
    table = dataset.to_dataframe(order).reset_index()
    inputs = [name for name in table if name.startswith("input")]
    return table[["sequence", "frame", *inputs, "concept", "dim", *dataset.data_vars]]
