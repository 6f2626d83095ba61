"""What to do with a trained model: score it, edit its laws, and look at it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clap_pyro.analysis.concepts import (
    concept_kinds,
    concept_names,
    concept_table,
    find_concepts,
    still_concepts,
)
from clap_pyro.analysis.editing import (
    Curves,
    edit,
    law_curves,
    parse_laws,
    render_laws,
    swap_laws,
    traverse,
)
from clap_pyro.analysis.law_table import read_laws
from clap_pyro.analysis.law_text import describe_laws, save_laws
from clap_pyro.analysis.naming import name_concepts, named_values
from clap_pyro.analysis.posterior import law_posterior
from clap_pyro.analysis.sampling import sample
from clap_pyro.analysis.surprises import surprise
from clap_pyro.analysis.tables import (
    concepts_to_pandas,
    concepts_to_xarray,
    curves_to_pandas,
    curves_to_xarray,
)

if TYPE_CHECKING:
    from clap_pyro.reports.force_chart import save_force_chart
    from clap_pyro.reports.outputs import (
        save_edit,
        save_encoding,
        save_prediction,
        save_sample,
        save_surprise,
    )
    from clap_pyro.reports.pictures import Strip, save_picture
    from clap_pyro.reports.report import write_report
    from clap_pyro.scoring.comparison import compare_laws
    from clap_pyro.scoring.evaluation import evaluate, evaluate_held_out
    from clap_pyro.scoring.factors import concept_usage
    from clap_pyro.scoring.verdict import Verdict, judge
    from clap_pyro.scoring.world_scores import score_world
    from clap_pyro.workflows.discovery import Discovery, discover

__all__ = [
    "Curves",
    "Discovery",
    "Strip",
    "Verdict",
    "compare_laws",
    "concept_kinds",
    "concept_names",
    "concept_table",
    "concept_usage",
    "concepts_to_pandas",
    "concepts_to_xarray",
    "curves_to_pandas",
    "curves_to_xarray",
    "describe_laws",
    "discover",
    "edit",
    "evaluate",
    "evaluate_held_out",
    "find_concepts",
    "judge",
    "law_curves",
    "law_posterior",
    "name_concepts",
    "named_values",
    "parse_laws",
    "read_laws",
    "render_laws",
    "sample",
    "save_edit",
    "save_encoding",
    "save_force_chart",
    "save_laws",
    "save_picture",
    "save_prediction",
    "save_sample",
    "save_surprise",
    "score_world",
    "still_concepts",
    "surprise",
    "swap_laws",
    "traverse",
    "write_report",
]

_ELSEWHERE = {
    "workflows.discovery": ("Discovery", "discover"),
    "scoring.evaluation": ("evaluate", "evaluate_held_out"),
    "scoring.comparison": ("compare_laws",),
    "scoring.factors": ("concept_usage",),
    "reports.outputs": (
        "save_edit",
        "save_encoding",
        "save_prediction",
        "save_sample",
        "save_surprise",
    ),
    "reports.force_chart": ("save_force_chart",),
    "reports.pictures": ("Strip", "save_picture"),
    "reports.report": ("write_report",),
    "scoring.verdict": ("Verdict", "judge"),
    "scoring.world_scores": ("score_world",),
}
"""Public names whose code is in a higher room, so is imported on first use."""


def __getattr__(name: str) -> Any:
    for home, names in _ELSEWHERE.items():
        if name in names:
            return getattr(import_module(f"clap_pyro.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
