"""``clap-pyro name``."""

import argparse

from clap_pyro.cli.arguments import load_model, load_sequences, model_command


def add_parser(commands: argparse._SubParsersAction) -> None:
    parser = model_command(commands, "name", "name and scale concepts from a few labelled frames")
    parser.add_argument(
        "--labels",
        metavar="FILE.csv",
        required=True,
        help="columns sequence and frame, counted from 0, then one for each name: 'height (cm)'",
    )
    parser.add_argument("--out", metavar="RUN", help="name a copy; needed for a bundled model")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    from clap_pyro.analysis import concept_names, name_concepts

    model = load_model(args)
    model = name_concepts(model, load_sequences(args, args.data, model), args.labels, args.out)
    for concept, name in concept_names(model).items():
        error = "" if name.error is None else f", to within {name.error:.2g} {name.unit}".rstrip()
        print(f"{name.name}: concept {concept}, score {name.score:.3f}{error}")
