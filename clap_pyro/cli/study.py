"""``clap-pyro study``."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from clap_pyro.errors import InputError

if TYPE_CHECKING:
    from clap_pyro.reasoning import StudyConfig


def add_parser(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    parser = subparsers.add_parser(
        "study",
        help="ask whether disentangled codes help abstract reasoning",
        description="Train encoders, score their disentanglement, train relation networks on "
        "their codes, and write the tables and a page. Repeat the command to resume it.",
    )
    add = parser.add_argument
    add("--out", metavar="FOLDER", help="where the study and its results go")
    add(
        "--preset",
        choices=["smoke", "laptop", "paper"],
        default="laptop",
        help="about two minutes, about half an hour (default), or the published scale",
    )
    add("--config", metavar="FILE.toml", help="changes to the preset")
    add(
        "--grids",
        nargs="+",
        metavar="GRID",
        help="rendered-sprites, rendered-room, or the official dSprites or 3dshapes file",
    )
    add(
        "--answers",
        choices=["easy", "hard", "balanced", "decoy"],
        help="the wrong answers (default: hard)",
    )
    add("--seed", type=int, metavar="N")
    add("--jobs", type=int, metavar="N", help="cells at once (default: one a core; 2 on a card)")
    add(
        "--dask",
        nargs="?",
        const="local",
        metavar="ADDRESS",
        help="run on this Dask scheduler or, with no address, on a new local cluster",
    )
    add("--device", default="cpu", help="cpu (default), cuda, cuda:N or auto")
    add("--dry-run", action="store_true", help="print the study's size and settings as JSON")
    add("--json", action="store_true", help="print the correlations as one JSON object")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    if args.out is None and not args.dry_run:
        raise InputError("The study needs a folder. Name one with --out.")

    from clap_pyro.reasoning import describe_study, run_study

    config = _config(args)
    if args.dry_run:
        print(json.dumps(describe_study(config), indent=2))
        return
    results = run_study(config, args.out, jobs=args.jobs, dask=args.dask, device=args.device)
    files = {"page": str(results.page), "results": str(results.folder / "results.csv")}
    if args.json:
        # NaN, the only value unequal to itself, is not JSON.
        tables = {
            name: [
                {k: v if v == v else None for k, v in row.items()} for row in getattr(results, name)
            ]
            for name in ("correlations", "rule_correlations")
        }
        print(json.dumps({**files, **tables}))
    else:
        print("\n".join(files.values()))


def _config(args: argparse.Namespace) -> "StudyConfig":
    from clap_pyro.reasoning import StudyConfig
    from clap_pyro.runtime.config import read_toml

    config = StudyConfig.preset(args.preset)
    if args.config is not None:
        config = config.updated(read_toml(args.config), args.config)
    flags: dict[str, Any] = {"grids": args.grids, "seed": args.seed}
    flags["reasoning"] = args.answers and {"answers": args.answers}
    return config.updated({k: v for k, v in flags.items() if v is not None}, "The arguments")
