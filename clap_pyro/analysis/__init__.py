"""What to do with a trained model: score it, edit its laws, and look at it."""

from clap_pyro.analysis.concepts import concept_kinds, concept_names, find_concepts, still_concepts
from clap_pyro.analysis.discovery import Discovery, discover
from clap_pyro.analysis.editing import (
    Curves,
    edit,
    law_curves,
    parse_laws,
    render_laws,
    swap_laws,
    traverse,
)
from clap_pyro.analysis.evaluation import evaluate
from clap_pyro.analysis.factors import concept_usage
from clap_pyro.analysis.held_out import evaluate_held_out
from clap_pyro.analysis.law_table import describe_laws, read_laws, save_laws
from clap_pyro.analysis.naming import name_concepts, named_values
from clap_pyro.analysis.outputs import save_edit, save_encoding, save_prediction
from clap_pyro.analysis.pictures import Strip, save_picture
from clap_pyro.analysis.posterior import law_posterior
from clap_pyro.analysis.report import write_report
from clap_pyro.analysis.surprises import save_surprise, surprise
from clap_pyro.analysis.tables import (
    concepts_to_pandas,
    concepts_to_xarray,
    curves_to_pandas,
    curves_to_xarray,
)
from clap_pyro.analysis.verdict import Verdict, judge
from clap_pyro.analysis.world_scores import score_world

__all__ = [
    "Curves",
    "Discovery",
    "Strip",
    "Verdict",
    "concept_kinds",
    "concept_names",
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
    "save_edit",
    "save_encoding",
    "save_laws",
    "save_picture",
    "save_prediction",
    "save_surprise",
    "score_world",
    "still_concepts",
    "surprise",
    "swap_laws",
    "traverse",
    "write_report",
]
