"""Solved puzzles as a page, a picture or arrays."""

from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from clap_pyro.data.raven import CONTEXT
from clap_pyro.files import PathLike, check_output, write_atomically
from clap_pyro.reasoning.solving import Solutions
from clap_pyro.reports.outputs import save_arrays
from clap_pyro.reports.pages import write_page
from clap_pyro.reports.pictures import png

SOLUTION_FILES = (".html", ".htm", ".png", ".npz")

_MOST_SHOWN = 12
_TILE, _PITCH = 80, 90
_PAPER, _DRAWN, _RIGHT, _WRONG = "#eceff1", "#f08c00", "#2f9e44", "#e03131"


def save_solutions(solutions: Solutions, out: PathLike) -> None:
    """Write a self-contained ``.html`` report, a ``.png`` of the first puzzles, or an ``.npz``."""
    out = check_output(out, SOLUTION_FILES)
    if out.suffix.lower() == ".npz":
        save_arrays(out, **_arrays(solutions))
    elif out.suffix.lower() == ".png":
        first = range(min(len(solutions.puzzles), _MOST_SHOWN))
        sheet = np.concatenate([_picture(solutions, puzzle) for puzzle in first])
        write_atomically(out, png(Image.fromarray(sheet)))
    else:
        write_page("solutions.html", _contents(solutions), out)


def _arrays(solutions: Solutions) -> dict[str, Any]:
    context, drawn = solutions.puzzles.images[:, :CONTEXT], solutions.drawn
    explained = [solutions.explanation(puzzle) for puzzle in range(len(drawn))]
    return {
        "choices": solutions.choices,
        "probabilities": solutions.probabilities,
        "foreign": np.array(solutions.foreign, int),
        "drawn": drawn,
        "images": np.concatenate([context, drawn[:, None]], 1),
        "concepts": np.array(list(solutions.rules)),
        "rules": np.array([[law["rule"] for law in laws] for laws in explained]),
        "rule_probabilities": np.array(
            [[law["probability"] for law in laws] for laws in explained]
        ),
    }


def _contents(solutions: Solutions) -> dict[str, Any]:
    target, choices = solutions.puzzles.target, solutions.choices
    groups = {"Answered": np.arange(len(choices))}
    if target is not None:
        groups = {
            "Failed": np.flatnonzero(choices != target),
            "Solved": np.flatnonzero(choices == target),
        }
    sections = [
        {
            "title": title,
            "count": len(rows),
            "shown": [_card(solutions, r) for r in rows[:_MOST_SHOWN]],
        }
        for title, rows in groups.items()
    ]
    return {
        "count": len(choices),
        "accuracy": solutions.accuracy,
        "sections": sections,
        "caution": solutions.caution,
    }


def _card(solutions: Solutions, puzzle: int) -> dict[str, Any]:
    puzzles = solutions.puzzles
    return {
        "name": puzzles.names[puzzle] if puzzles.names else f"Puzzle {puzzle}",
        "picture": png(_picture(solutions, puzzle)),
        "is_foreign": puzzle in solutions.foreign,
        "choice": solutions.choices[puzzle],
        "probability": solutions.probabilities[puzzle].max(),
        "target": None if puzzles.target is None else puzzles.target[puzzle],
        "laws": solutions.explanation(puzzle),
    }


def _picture(solutions: Solutions, puzzle: int) -> Image.Image:
    """The grid with its drawn panel, and beside it the numbered candidates."""
    picture = Image.new("RGB", (int(7.5 * _PITCH) + 10, 3 * _PITCH + 10), _PAPER)
    pen = ImageDraw.Draw(picture)

    def place(panel: np.ndarray, row: float, column: float, colour: str | None) -> tuple[int, int]:
        left, top = (int(10 + _PITCH * at) for at in (column, row))
        pen.rectangle((left - 4, top - 4, left + _TILE + 3, top + _TILE + 3), colour or _PAPER)
        tile = Image.fromarray(panel[..., 0] if panel.shape[-1] == 1 else panel)
        picture.paste(tile.resize((_TILE, _TILE), Image.Resampling.BICUBIC), (left, top))
        return left + 2, top

    panels, target = solutions.puzzles.images[puzzle], solutions.puzzles.target
    for cell, panel in enumerate([*panels[:CONTEXT], solutions.drawn[puzzle]]):
        place(panel, *divmod(cell, 3), _DRAWN if cell == CONTEXT else None)
    choice = solutions.choices[puzzle]
    colours = {choice: _DRAWN} if target is None else {choice: _WRONG, target[puzzle]: _RIGHT}
    for number, panel in enumerate(panels[CONTEXT:]):
        corner = place(panel, 0.5 + number // 4, 3.5 + number % 4, colours.get(number))
        pen.text(corner, str(number), "#1971c2")
    return picture
