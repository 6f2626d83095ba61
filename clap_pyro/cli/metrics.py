"""``clap-pyro metrics``."""

import argparse
import json


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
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
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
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
