"""``clap-pyro evaluate`` and ``metrics``: scoring a model, or a file of codes."""

import argparse
import json
import math
from collections.abc import Iterator
from typing import Any

from clap_pyro.cli.arguments import at_least, listed, load_model, load_sequences, model_command
from clap_pyro.errors import InputError

_PREDICTORS = {
    "mean": "mean prediction",
    "sampled": "sampled",
    "linear_blend": "linear blend",
    "nearest_frame": "nearest frame",
    "last_frame": "last frame",
    "mean_image": "mean image",
}


def add_parser(commands: argparse._SubParsersAction) -> None:
    _add_evaluate(commands)
    _add_metrics(commands)


def _add_evaluate(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "evaluate", "score predictions", needs_data=False)
    add = parser.add_argument
    add("--targets", metavar="2,4", type=listed(int), help="how many random frames to hide")
    add("--frames", metavar="N", type=at_least(2), help="use only N random frames of a sequence")
    add("--hide", metavar="5,6", type=listed(int), help="score these frames, not random ones")
    add("--context", metavar="N", type=at_least(1), help="with --hide: show N random other frames")
    add("--against", metavar="RUN", action="append", default=[], help="compare this run's laws")
    add("--repeats", metavar="R", type=at_least(1), default=10)
    add("--seed", metavar="N", type=at_least(0), default=0)
    add("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_evaluate)


def _evaluate(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import compare_laws, evaluate, evaluate_held_out

    if (args.targets or args.frames) if args.hide else args.context:
        raise InputError("Use --hide with --context, or --targets with --frames, but not a mix.")
    if args.against and (args.hide or args.targets or args.frames):
        raise InputError("--against chooses its own frames. Drop --hide, --targets and --frames.")
    model = load_model(args)
    rivals = [load_model(argparse.Namespace(**vars(args) | {"model": run})) for run in args.against]
    data = load_sequences(args, args.data, model) if args.data else None
    protocol = {"repeats": args.repeats, "seed": args.seed}
    result: dict[str, Any]
    if args.hide:
        result = evaluate_held_out(model, data, args.hide, args.context, **protocol)
        lines = ["Squared error a frame", *_errors(result)]
    elif rivals:
        result = {"against": compare_laws(model, rivals, data, seed=args.seed)}
        lines = [line for rival in result["against"] for line in _rival_lines(rival, args.model)]
    else:
        result = evaluate(model, data, args.targets, frames=args.frames, **protocol)
        lines = [*_error_lines(result), *_law_lines(result), *_concept_lines(result)]
    print(json.dumps(result, indent=2) if args.json else "\n".join(lines).strip())


def _error_lines(result: dict[str, Any]) -> Iterator[str]:
    for k, row in result["targets"].items():
        accuracy = row["selection_accuracy"]
        heads = "".join(f"{f'SA-{k}-{size}':>10}" for size in accuracy["mean"])
        title = f"{row['sequences']} sequences"
        yield f"{title:<18}{f'SSE-{k}':>9}{'':9}{heads}".rstrip()
        for key in filter(row.__contains__, _PREDICTORS):
            spread = f" ± {row['sampled_sd']:.2f}" if key == "sampled" else ""
            shares = "".join(f"{share:>10.3f}" for share in accuracy[key].values())
            yield f"  {_PREDICTORS[key]:<16}{row[key]:>9.2f}{spread:<9}{shares}".rstrip()
        yield ""


def _errors(scores: dict[str, Any]) -> list[str]:
    return [f"  {label:<16}{scores[k]:>9.2f}" for k, label in _PREDICTORS.items() if k in scores]


def _law_lines(result: dict[str, Any]) -> Iterator[str]:
    yield "Forecast of the last quarter, squared error a frame"
    yield from _errors(result["forecast"])
    if "coverage" in result:
        yield "\nHidden concepts     log likelihood  with no law  in 90% band"
        for label, row in (("a random quarter", result), ("the last quarter", result["forecast"])):
            own, lawless = (
                -math.inf if row[key] is None else row[key]
                for key in ("log_likelihood", "lawless_log_likelihood")
            )
            yield f"  {label:<16}{own:>16.2f}{lawless:>13.2f}{row['coverage']:>13.1%}"
        yield f"\n{'Log likelihood':<18}{'a random quarter':>20}{'the last quarter':>20}"
        yield from _by_concept(
            result["by_concept"], result["forecast"]["by_concept"], "log_likelihood"
        )
    yield ""


def _rival_lines(rival: dict[str, Any], model: str) -> Iterator[str]:
    yield f"{rival['run']} over {model}: gain in nats a frame, on {rival['sequences']} sequences"
    yield f"{'':<18}{'a random quarter':>20}{'the last quarter':>20}"
    yield from _by_concept(rival["gaps"], rival["forecast"], "gain")
    yield ""


def _by_concept(gaps: list[dict], forecast: list[dict], key: str) -> Iterator[str]:
    """The moving concepts, each with its standard error. ``--json`` has the still ones too."""

    def cell(row: dict[str, Any]) -> str:
        error = "" if row["standard_error"] is None else f" ± {row['standard_error']:.2f}"
        return f"{'' if row[key] is None else f'{row[key]:.2f}{error}':>20}"

    for first, second in zip(gaps, forecast, strict=True):
        if not first["still"]:
            yield f"  {first['name']:<16}{cell(first)}{cell(second)}"


def _concept_lines(result: dict[str, Any]) -> Iterator[str]:
    from clap_pyro.scoring.factors import match_score

    for name, match in result.get("factors", {}).items():
        measure, score = match_score(match)
        middle = " (by the middle)" if match.get("by_middle") else ""
        line = f"{name}{middle}: concept {match['concept']}, {measure} {score:.3f}"
        if "edit_error" in match:
            line += f", edit error {match['edit_error']:.2f} (no edit {match['no_edit_error']:.2f})"
            line += f"\n  with half the frames hidden: {_pairs(match['hidden_edit'], 2)}"
        yield line
    yield _pairs(result.get("disentanglement", {}), 3)
    if world := result.get("world"):
        yield "\nOn this practice world"
        yield "  " + _pairs({key: v for key, v in world.items() if isinstance(v, float)}, 3)
        yield f"  swap with half the frames hidden: {_pairs(world['hidden_swap'], 3)}"


def _pairs(scores: dict[str, float], digits: int) -> str:
    return ", ".join(f"{key} {value:.{digits}f}" for key, value in scores.items())


def _add_metrics(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "metrics",
        help="score the disentanglement of a file of codes",
        description="Score codes against ground-truth factors: MIG, SAP, DCI and the accuracy "
        "of classifiers.",
    )
    parser.add_argument(
        "file",
        metavar="FILE.npz",
        help="holds codes_train, factors_train, codes_test and factors_test; rows are samples",
    )
    parser.add_argument(
        "--classifier",
        choices=["original", "fast"],
        default="original",
        help="the published classifiers (default), or far quicker ones",
    )
    parser.add_argument(
        "--sap", choices=["discrete", "continuous"], default="discrete", help="default: discrete"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="seeds the classifiers")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_metrics)


def _metrics(args: argparse.Namespace) -> None:
    from clap_pyro.analysis.metrics import score_file

    scores = score_file(
        args.file,
        classifier=args.classifier,
        continuous_sap=args.sap == "continuous",
        seed=args.seed % 2**32,
    )
    if args.json:
        print(json.dumps(scores))
    else:
        print("\n".join(f"{name:<22}{score:.4f}" for name, score in scores.items()))
