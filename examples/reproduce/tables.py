"""Rewrite the tables in docs/results.md from the JSON files in docs/results."""

import argparse
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jobs
from jobs import Job

DOCS = Path(__file__).parents[2] / "docs"
FOLDERS = [DOCS / "results"]

# The paper's CLAP-NP errors times 512.
PAPER = {
    "boba-1": ("27", "58"),
    "boba-2": ("291", "809"),
    "crpm-triangle": ("45", "80"),
    "crpm-double-triangle": ("20", "42"),
    "crpm-circle": ("68", "151"),
    "crpm-double-circle": ("101", "259"),
}
PAPER_NP_RATIO = dict(zip(jobs.SYNTHETIC, (9.0, 1.7, 3.6, 4.3, 2.0, 2.6), strict=True))
Rows = Iterable[list[Any]]


def read(name: Job | str) -> dict[str, Any]:
    files = [folder / f"{name.name if isinstance(name, Job) else name}.json" for folder in FOLDERS]
    return json.loads(next(filter(Path.exists, files), files[-1]).read_text())


def errors(scores: dict[str, Any] | None, key: str = "mean") -> str:
    if scores is None:
        return "not scored"
    return " / ".join(f"{row[key]:.1f}" for row in scores["targets"].values())


def sampled(scores: dict[str, Any]) -> str:
    rows = scores["targets"].values()
    return " / ".join(f"{row['sampled']:.1f} ± {row['sampled_sd']:.1f}" for row in rows)


def headline() -> Rows:
    yield ["Data set", "Mean prediction", "Sampled", "Paper × 512", "Authors' data", "Mean image"]
    for job in filter(lambda job: job.bundled, jobs.DEFAULTS):
        test, authors = read(job)["test"], read(job).get("authors")
        paper = " / ".join(PAPER[job.data])
        yield [
            job.data,
            errors(test),
            sampled(test),
            paper,
            errors(authors),
            errors(test, "mean_image"),
        ]


def recipes() -> Rows:
    yield ["Command", "Steps", "Peak memory"]
    for result in (read(job) for job in jobs.JOBS if job.bundled):
        yield [
            f"`{result['command']}`",
            f"{result['steps']:,}",
            f"{result['peak_mb'] / 1000:.1f} GB",
        ]


def seeded() -> list[Job]:
    return [job for job in jobs.DEFAULTS if job.data in ("boba-1", "crpm-triangle")]


def seeds() -> Rows:
    yield ["Data set", "Seed", "Minutes", "Mean prediction", "Sampled", "Authors' data"]
    for job in filter(lambda job: not job.bundled, jobs.DEFAULTS):
        result = read(job)
        test = result["test"]
        yield [
            job.data,
            job.seed,
            job.minutes,
            errors(test),
            sampled(test),
            errors(result.get("authors")),
        ]


def concepts() -> Rows:
    yield ["Data set", "Seed", "Factor: concept, its score", "Edit error (no edit)"]
    for job in jobs.DEFAULTS:
        factors = read(job)["test"]["factors"]
        if job.data != "boba-2":
            matches = [
                f"{name}: {f['concept']}, {f.get('accuracy', f.get('rank_correlation')):.3f}"
                for name, f in factors.items()
            ]
            edits = [f"{f['edit_error']:.1f} ({f['no_edit_error']:.0f})" for f in factors.values()]
            yield [job.data, job.seed, "<br>".join(matches), "<br>".join(edits)]


def colour_swaps() -> Rows:
    yield ["Seed", "Path moves, mean", "Path moves, most", "Frames with the donor's colour"]
    for job in seeded():
        if swap := read(job).get("colour_swap"):
            moves = [f"{swap[key]:.2f} px" for key in ("mean_shift_px", "largest_shift_px")]
            yield [job.seed, *moves, f"{swap['donor_colour']:.1%}"]


def hidden_rows() -> Rows:
    yield ["Seed", "Deviation of size", "Deviation of grey", "Draws that keep the rule"]
    for job in seeded():
        if row := read(job).get("hidden_row"):
            yield [
                job.seed,
                f"{row['size_sd']:.2f}",
                f"{row['grey_sd']:.2f}",
                f"{row['lawful']:.0%}",
            ]


def intervals() -> Rows:
    yield ["Model", "Coverage, by concept", "Widening without the neighbours"]
    for job in filter(lambda job: job.bundled, jobs.DEFAULTS):
        rows = [row for row in read(job)["intervals"] if row["changes"]]
        widening = ", ".join(f"× {row['width_alone'] / row['width']:.1f}" for row in rows)
        yield [job.data, ", ".join(f"{row['coverage']:.0%}" for row in rows), widening]


def families() -> Rows:
    yield ["Data set", "Law", "Mean prediction", "Sampled", "Steps"]
    for job in jobs.FAMILIES:
        result = read(job)
        scores = errors(result["test"]), errors(result["test"], "sampled")
        yield [job.data, str(job.law).upper(), *scores, f"{result['steps']:,}"]


def other_laws() -> Rows:
    yield ["Law", "Minutes", "Seed", "Mean prediction", "Sampled", "Authors' data", "Nearest frame"]
    for job in jobs.OTHER_LAWS:
        result = read(job)
        test, law = result["test"], str(job.law).rpartition(":")[2]
        scores = [errors(test), errors(test, "sampled"), errors(result.get("authors"))]
        yield [f"`{law}`", job.minutes, job.seed, *scores, errors(test, "nearest_frame")]


def comparison() -> Rows:
    yield ["Data set", "k", "CLAP", "NP", "GQN", "Mean image", "NP ÷ CLAP"]
    for data, results in compared():
        tests = [{"1": r["held_out"]} if "held_out" in r else r["test"]["targets"] for r in results]
        for k in tests[0]:
            clap, np, gqn = (test[k]["mean"] for test in tests)
            figures = (clap, np, gqn, tests[0][k]["mean_image"], np / clap)
            yield [data, k, *(f"{figure:.1f}" for figure in figures)]


def sampled_comparison() -> Rows:
    yield ["Data set", "CLAP", "NP", "GQN", "NP ÷ CLAP", "In the paper"]
    for data, results in compared():
        if data in PAPER_NP_RATIO:
            clap, np, gqn = (result["test"]["targets"]["2"]["sampled"] for result in results)
            figures = (f"{figure:.1f}" for figure in (clap, np, gqn, np / clap))
            yield [data, *figures, PAPER_NP_RATIO[data]]


def selection() -> Rows:
    yield ["Data set", "CLAP", "NP", "GQN"]
    for data, results in compared():
        shares = (r["test"]["targets"]["2"]["selection_accuracy"]["mean"] for r in results)
        yield [data, *(" / ".join(f"{s[size]:.2f}" for size in ("1", "4", "16")) for s in shares)]


def compared() -> Iterable[tuple[str, list[dict[str, Any]]]]:
    for data in dict.fromkeys(job.data for job in jobs.COMPARISON):
        yield data, [read(job) for job in jobs.COMPARISON if job.data == data]


def photographs() -> Rows:
    yield ["Minutes", "Mean prediction", "Linear blend", "Nearest view", "Mean image"]
    for job in jobs.PHOTOGRAPHS:
        scores = read(job)["held_out"]
        keys = ("mean", "linear_blend", "nearest_frame", "mean_image")
        yield [job.minutes, *(f"{scores[key]:.1f}" for key in keys)]


def room() -> Rows:
    yield ["Test", "Mean prediction", "Nearest frame", "Ratio"]
    for k, row in read(jobs.ROOM)["test"]["targets"].items():
        ours, nearest = row["mean"], row["nearest_frame"]
        yield [f"Test-{k}", f"{ours:.1f}", f"{nearest:.1f}", f"{ours / nearest:.2f}"]


def unseen() -> Rows:
    yield ["Data set", "SSE of two frames", "Position error, mean", "Median", "Previous frame's"]
    for name, row in read("unseen-concepts").items():
        pixels = (f"{row[key]:.2f} px" for key in ("mean_px", "median_px", "previous_frame_px"))
        yield [name, f"{row['sse']:.0f}", *pixels]


def throughput() -> Rows:
    yield ["", "Training", "Prediction", "Peak memory", "Share of the matrix-product rate"]
    for label, row in read("throughput")["rows"].items():
        rates = (f"{row[k]:.0f} (× {row[f'{k}_ratio']:.1f})" for k in ("train", "predict"))
        yield [label, *rates, f"{row['peak_mb']:.0f} MB", f"{row['product_share']:.0%}"]


def streaming() -> Rows:
    yield ["File", "Size", "Peak memory", "A step"]
    for label, row in read("streaming").items():
        yield [label, f"{row['file_mb']:,} MB", f"{row['peak_mb']} MB", f"{row['step_ms']} ms"]


def filled(page: str) -> str:
    """Each ``<!-- name -->`` line is followed by the table that the function of that name gives."""

    def table(match: re.Match[str]) -> str:
        head, *rows = globals()[match[1]]()
        lines = ["| " + " | ".join(map(str, row)) + " |\n" for row in (head, *rows)]
        return "".join(
            [f"<!-- {match[1]} -->\n\n", lines[0], "|---" * len(head) + "|\n", *lines[1:]]
        )

    return re.sub(r"<!-- (\w+) -->\n(?:\n(?:\|.*\n)+)?", table, page)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, default=FOLDERS[0], help="read this folder first")
    FOLDERS.insert(0, parser.parse_args().results)
    page = DOCS / "results.md"
    page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
