"""The flags, and the last steps, that the data sets' examples have in common."""

import argparse
from pathlib import Path

import clap_pyro
from clap_pyro.analysis import save_prediction


def arguments(description: str | None, path: str | None = None) -> argparse.Namespace:
    """:param path: the help for a file or folder that the user must give."""
    parser = argparse.ArgumentParser(description=description)
    if path:
        parser.add_argument("path", type=Path, help=path)
    parser.add_argument("--minutes", type=float, default=3, help="the training budget")
    parser.add_argument("--out", type=Path, help="the run folder (default: a new one under runs/)")
    return parser.parse_args()


def show(model: clap_pyro.TrainedModel, data: clap_pyro.Sequences, hide: list[int]) -> None:
    """Print the errors on ``data``, and draw the frames ``hide`` of its first sequences."""
    scores = clap_pyro.evaluate(model, data, repeats=2, concepts=False, laws=False)
    for k, row in scores["targets"].items():
        print(f"SSE-{k}: {row['mean']:.1f} (nearest frame {row['nearest_frame']:.1f})")
    save_prediction(model, data, model.path / "prediction.png", hide)
    print(model.path / "prediction.png")
