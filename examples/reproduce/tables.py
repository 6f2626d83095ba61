"""Rewrite the tables of results in the docs and the README from the JSON files in docs/results."""

import argparse
import json
import re
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import Any

import jobs
from jobs import Job
from recipe import LOOSE

from clap_pyro.analysis.quantities import rounded
from clap_pyro.data.generators.worlds import WORLDS

DOCS = Path(__file__).parents[2] / "docs"
FOLDERS = [DOCS / "results"]
PAGES = [DOCS / name for name in ("results.md", "readable-laws.md", "raven.md", "../README.md")]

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
BUILT_FOR = ("boba-1", "boba-2", "crpm-circle", "crpm-double-circle", "room")
EDITED = ("boba-1", "crpm-triangle", "crpm-double-triangle")
FORCES = {
    "billiards": {("contact", "radius"): 3.84, ("contact", "restitution"): 1},
    "spring": {("spring", "stiffness"): 4, ("spring", "rest_length"): 12},
    "three-body": {("attraction", "strength"): 60, ("attraction", "power"): 2},
}
# Published CLAP's accuracy on I-RAVEN, and the best without labels in the same paper.
RAVEN = {
    "raven-center": (42.9, 99.2),
    "raven-left-right": (35.1, 91.1),
    "raven-up-down": (32.1, 94.9),
    "raven-out-in": (37.5, 99.2),
}
Rows = Iterable[list[Any]]


def read(name: Job | str) -> dict[str, Any]:
    files = [folder / f"{name.name if isinstance(name, Job) else name}.json" for folder in FOLDERS]
    return json.loads(next(filter(Path.exists, files), files[-1]).read_text())


def seeds(data: str) -> dict[str, Any]:
    """The general recipe's median figures over the seeds that were run, and how many those are."""
    rows = [row for job, row in read("recipe").items() if job.startswith(f"{data}/seed")]
    numbers = [key for key, value in rows[0].items() if isinstance(value, int | float)]
    medians = {key: median(row[key] for row in rows) for key in numbers}
    winners = ", ".join(dict.fromkeys(f"`{row['networks']}`" for row in rows))
    return medians | {"networks": winners, "seeds": len(rows)}


def errors(scores: dict[str, Any] | None, key: str = "mean") -> str:
    if scores is None:
        return "not scored"
    return " / ".join(f"{row[key]:.1f}" for row in scores["targets"].values())


def two_hidden(job: Job) -> dict[str, Any]:
    """Its SSE-2; for COIL-20, its error on one held-out view."""
    return read(job).get("held_out") or read(job)["test"]["targets"]["2"]


def sampled(row: dict[str, Any]) -> float:
    return row.get("sampled", row["mean"])


def named(data: str) -> str:
    """With a mark if the networks of its preset are built for it."""
    return f"{data} †" if data in BUILT_FOR else data


def worlds() -> Rows:
    yield [
        "World",
        "Gap",
        "Untrained",
        "Blend's",
        "Forecast",
        "Correlation",
        "Swap",
        "Untrained",
        "Coverage",
    ]
    for name, world in WORLDS.items():
        if not world.things and name not in LOOSE:
            row, untrained = (read("recipe")[f"{name}/{job}"] for job in ("seed0", "untrained"))
            others = (row[key] for key in ("gap_blend", "forecast", "correlation", "swap"))
            figures = row["gap"], untrained["gap"], *others, untrained["swap"]
            coverage = "{coverage_moving:.0%}, {coverage_still:.0%}".format(**row)
            yield [
                name + " (set aside)" * world.set_aside,
                *(f"{f:.3f}" for f in figures),
                coverage,
            ]


def harder() -> Rows:
    yield ["World", "Gap", "Blend's", "Forecast", "Correlation", "Swap", "Coverage", "Identities"]
    for name, world in WORLDS.items():
        if world.things:
            row = read("recipe")[f"{name}/seed0"]
            blend = row["gap_blend"] * row["gap_own"] / row["gap"]
            figures = row["gap_own"], blend, row["forecast_own"], row["correlation"], row["swap"]
            shares = (
                f"{row[k]:.0%}" if k in row else "" for k in ("coverage_moving", "identities")
            )
            yield [name, *(f"{f:.3f}" for f in figures), *shares]


def supple() -> Rows:
    keys = "gap_own", "forecast_own", "correlation", "swap"
    yield ["Data", "Run", "Moving concepts", "Gap", "Forecast", "Correlation", "Swap", "Coverage"]
    results = read("recipe")

    def figures(row: dict[str, Any], keys: Iterable[str]) -> list[str]:
        return [f"{row[key]:.3f}" if key in row else "" for key in keys]

    for name in filter(lambda name: f"{name}/seed0" in results, (*LOOSE, "sprites")):
        row = seeds(name)
        coverage = f"{row['coverage_moving']:.0%}" if "coverage_moving" in row else ""
        mark = " (set aside)" * (name in WORLDS and WORLDS[name].set_aside)
        run = f"{row['networks']}, {row['seeds']} seed{'s' * (row['seeds'] > 1)}"
        yield [f"**{name}**{mark}", run, f"{row['moving']:g}", *figures(row, keys), coverage]
        yield [
            "",
            "per-pixel process",
            "",
            *figures(row, ("gap_pixels", "forecast_pixels", "", "", "")),
        ]
        for job in ("untrained", "no-laws"):
            if control := results.get(f"{name}/{job}"):
                yield ["", job.replace("-", " "), control["moving"], *figures(control, keys), ""]


def footage() -> Rows:
    yield [
        "Clip",
        "Things",
        "Quantity",
        "Reference",
        "Ours",
        "Trimmed",
        "From thing",
        "Track's error, px",
        "Core-seconds",
    ]
    for row in read("footage")["rows"]:
        values = (
            f"{row[key]:.4g}" if key in row else "" for key in ("reference", "fitted", "trimmed")
        )
        rest = (row.get(key, "") for key in ("thing", "median_px", "core_seconds"))
        yield [
            row["clip"],
            row["things"],
            row.get("quantity", "").replace("_", " "),
            *values,
            *rest,
        ]


def refinement() -> Rows:
    yield ["Data", "Places", "Start: median, 90%, 99%", "Refined"]
    for name, row in read("refinement").items():
        errors = (", ".join(f"{e:.2f}" for e in row[way].values()) for way in ("start", "refined"))
        yield [name, row["count"], *errors]


def tracking() -> Rows:
    yield [
        "Run",
        "Core-seconds",
        "Tracks",
        "Followed throughout",
        "Median error, px",
        "RMS error, px",
    ]
    rivals = {f"20 things, 100 frames: {k}": row for k, row in read("tracking")["rival"].items()}
    for name, row in (rivals | read("tracking")["growth"]).items():
        yield [name, *row.values()]


def readings() -> Rows:
    faults = "teleported", "recoloured", "swapped"
    periods = "Period's median error", "Intervals that hold it"
    yield ["World", "True form named", *periods, *map(str.capitalize, faults)]
    for name in WORLDS:
        if "forms" in (row := read("recipe").get(f"{name}/seed0", {})):
            factors, surprises = row["forms"].values(), row["surprises"]
            cycles = [factor for factor in factors if "coverage" in factor]
            yield [
                name,
                f"{min(factor['named'] for factor in factors):.0%}",
                ", ".join(f"{100 * cycle['period_error']:.2g}%" for cycle in cycles),
                ", ".join(f"{cycle['coverage']:.0%}" for cycle in cycles),
                *("{auc:.3f}, {blame:.0%}".format(**surprises[fault]) for fault in faults),
            ]


def no_preset() -> Rows:
    others = "Its own preset", "NP", "Mean image", "Paper × 512"
    run = "Race's winner", "Seeds", "Core-seconds"
    yield ["Data set", *run, "No preset", "Untrained", *others, "No laws"]
    results = read("recipe")
    own = {job.data: job for job in (*jobs.DEFAULTS, jobs.ROOM) if job.bundled}
    rivals = {job.data: job for job in jobs.COMPARISON if job.model == "np"}
    for data, job in (own | {"coil20": jobs.PHOTOGRAPHS[-1]}).items():
        row = seeds(data)
        rival = results.get(f"{data}/np") or two_hidden(rivals[data])
        ours, preset, np = (f"{sampled(each):.1f}" for each in (row, two_hidden(job), rival))
        untrained = f"{sampled(results[f'{data}/untrained']):.0f}"
        cells = ours, untrained, preset + " †" * (data in BUILT_FOR), np, f"{row['mean_image']:.0f}"
        run = row["networks"], row["seeds"], f"{row['core_seconds']:.0f}"
        lawless = results.get(f"{data}/no-laws")
        ablated = f"{sampled(lawless):.1f}" if lawless else ""
        yield [data, *run, *cells, PAPER.get(data, [""])[0], ablated]


def summary() -> Rows:
    return ([name, *scores] for name, _, _, _, *scores, _ in no_preset())


def verdicts(name: str) -> Rows:
    yield ["Clip", "Reference", "`discover`", "Verdict", "Trivial", "Core-seconds", "× decoding"]
    for clip, row in read(f"verdicts-{name}").items():
        true, found, trivial = float(row["value"] or 0), row.get("found"), row["trivial"]
        reference = f"{row['quantity'].replace('_', ' ')} {true:.4g}" if true else "no law"
        ours = f"{row['form']}, {rounded(found)}" if found else "no trusted law"
        ours = "a trusted law" if row["verdict"] == "wrong" else ours
        is_near = true and abs(trivial / true - 1) <= float(row["tolerance"])
        trivial = f"{trivial:.4g}{'' if is_near else ' (wrong)'}" if true else ""
        times = f"{row['core_seconds']:.0f}", f"{row['core_seconds'] / row['decoding']:.0f}"
        yield [clip.partition(".")[0], reference, ours, row["verdict"], trivial, *times]


def classroom() -> Rows:
    return verdicts("footage")


def clips() -> Rows:
    return verdicts("clips")


def drawn() -> Rows:
    return verdicts("drawn")


def trust() -> Rows:
    columns = [(points, way) for way in ("alone", "together") for points in (24, 120)]
    yield ["Track", *(f"{points} points, {way}" for points, way in columns)]
    results = read("trust")
    for kind in dict.fromkeys(job.partition("/")[0] for job in results):
        rows = (results[f"{kind}/{points}/{way}"] for points, way in columns)
        cells = (
            ", ".join(f"{row[k]:.0%}" for k in ("trusted", "holds") if k in row) for row in rows
        )
        yield [kind.replace("_", " "), *cells]


def forces() -> Rows:
    yield ["Set", "Forces", "Independent", "Steady speed", "Constants: found (true)"]
    for name, truths in FORCES.items():
        row = read("forces")[name]
        found = (
            f"{key.replace('_', ' ')} {row['constants'][form][key]['mean']:.4g} ({truth})"
            for (form, key), truth in truths.items()
        )
        errors = (f"{row[key]:.2f}" for key in ("forces", "independent", "steady"))
        yield [name, *errors, ", ".join(found)]


def pendulum() -> Rows:
    yield ["Constant", "Its makers'", "Ours", "90% interval"]
    for name, row in read("joint-laws")["pendulum"]["constants"].items():
        yield [name, row["makers"], f"{row['mean']:.4g}", "{low:.4g} to {high:.4g}".format(**row)]


def draws() -> Rows:
    yield ["World", "Variance", "Motion", "Nearest training sequence"]
    for name, row in read("joint-laws")["draws"].items():
        yield [name, *(f"{figure:.2f}" for figure in row.values())]


def i_raven() -> Rows:
    published = "Published CLAP", "Best of that paper without labels"
    yield ["Layout", "Core-seconds", "I-RAVEN", "Untrained", "Context blanked", *published]
    for layout, figures in RAVEN.items():
        row = read("raven")[f"{layout}/bundled"]
        keys = "accuracy", "untrained", "blanked"
        solved, *controls = (f"{100 * row['i-raven'][key]:.1f}" for key in keys)
        yield [f"`{layout}`", row["core_seconds"], f"**{solved}**", *controls, *figures]


def fresh_puzzles() -> Rows:
    drawing = "The drawing is nearest to the right candidate"
    yield ["Layout", "Solved", "The named rule is the true one (worst attribute)", drawing]
    for layout in RAVEN:
        row = read("raven")[f"{layout}/bundled"]["fresh"]
        shares = row["accuracy"], min(row["explained"].values()), row["nearest"]
        yield [f"`{layout}`", *(f"{100 * share:.1f}" for share in shares)]


def comparison() -> Rows:
    yield ["Data set", "CLAP", "NP", "GQN", "Mean image", "NP ÷ CLAP", "The paper's NP ÷ CLAP"]
    for data in dict.fromkeys(job.data for job in jobs.COMPARISON):
        rows = [two_hidden(job) for job in jobs.COMPARISON if job.data == data]
        clap, np, gqn = map(sampled, rows)
        figures = (f"{figure:.1f}" for figure in (clap, np, gqn, rows[0]["mean_image"], np / clap))
        yield [named(data), *figures, PAPER_NP_RATIO.get(data, "")]


def headline() -> Rows:
    scores = ["Mean prediction", "Authors' data", "Mean image", "Sampled", "Paper × 512"]
    yield ["Data set", "Minutes, seed", *scores]
    for job in jobs.DEFAULTS:
        test, authors = read(job)["test"], read(job).get("authors")
        figures = errors(test), errors(authors), errors(test, "mean_image"), errors(test, "sampled")
        paper = " / ".join(PAPER[job.data]) if job.bundled else ""
        yield [
            named(job.data) if job.bundled else "",
            f"{job.minutes}, {job.seed}",
            *figures,
            paper,
        ]


def concepts() -> Rows:
    yield ["Model", "Edit error (no edit)", "Coverage, by concept", "Widening"]
    for job in filter(lambda job: job.bundled, jobs.DEFAULTS):
        factors = read(job)["test"]["factors"] if job.data in EDITED else {}
        edits = (
            f"{name.replace('_', ' ')} {f['edit_error']:.1f} ({f['no_edit_error']:.0f})"
            for name, f in factors.items()
        )
        rows = [row for row in read(job)["intervals"] if row["changes"]]
        coverage = (f"{row['coverage']:.0%}" for row in rows)
        widening = (f"× {row['width_alone'] / row['width']:.1f}" for row in rows)
        yield [named(job.data), *map(", ".join, (edits, coverage, widening))]


def scenes() -> Rows:
    yield ["Data set", "Minutes", "Hidden", "Mean prediction", "Nearest frame", "Mean image"]
    tests = read(jobs.ROOM)["test"]["targets"]
    rows = [(jobs.ROOM, f"Test-{k}", row) for k, row in tests.items()]
    rows += [(job, "one view", read(job)["held_out"]) for job in jobs.PHOTOGRAPHS]
    for job, hidden, row in rows:
        figures = (f"{row[key]:.1f}" for key in ("mean", "nearest_frame", "mean_image"))
        yield [named(job.data), job.minutes, hidden, *figures]


def throughput() -> Rows:
    yield ["", "Training", "Prediction", "Peak memory", "Share of the matrix-product rate"]
    for label, row in read("throughput")["rows"].items():
        rates = (f"{row[k]:.0f} (× {row[f'{k}_ratio']:.1f})" for k in ("train", "predict"))
        yield [label, *rates, f"{row['peak_mb']:.0f} MB", f"{row['product_share']:.0%}"]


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
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
