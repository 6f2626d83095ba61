"""What is measured of each finished job."""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import probes
import torch
from jobs import COMPARISON, DEFAULTS, HELD_OUT_VIEWS, ROOM, SYNTHETIC, Job

import clap_pyro
from clap_pyro.analysis import evaluate_held_out
from clap_pyro.training import export

BUNDLED = Path(clap_pyro.__file__).parent / "bundled"
MPI3D_TESTS = {8: [2, 5], 40: [10, 20]}


def save_scores(
    job: Job, run: Path, record: dict[str, Any], result: Path, args: argparse.Namespace
) -> None:
    torch.set_num_threads(1)
    if job.bundled and args.bundle:
        shutil.rmtree(BUNDLED / job.data, ignore_errors=True)
        export(run, BUNDLED / job.data, {"command": record["command"]})
        (BUNDLED / job.data / ".lock").unlink(missing_ok=True)
        run = BUNDLED / job.data
    model = clap_pyro.load(run)
    last = model.history()[-1]
    scores = {"steps": last["step"], "seconds": last["seconds"], **_scores(job, model, args)}
    scratch = result.with_suffix(".partial")
    scratch.write_text(json.dumps(_rounded(record | scores), indent=1) + "\n")
    scratch.replace(result)


def _scores(job: Job, model: clap_pyro.TrainedModel, args: argparse.Namespace) -> dict[str, Any]:
    headline = job in (*DEFAULTS, ROOM)
    protocol = {"repeats": 10 if headline else 3, "concepts": job in DEFAULTS}
    if job.data == "coil20":
        views = model.prepare(args.coil20)
        result = {"held_out": evaluate_held_out(model, views, HELD_OUT_VIEWS, context=8)}
        if job in COMPARISON:
            untrained = views.hide(set(range(views.shape[1])) - set(HELD_OUT_VIEWS))
            result["test"] = clap_pyro.evaluate(model, untrained, [2], frames=10)
        return result
    if job.data == "room":
        tests = [
            clap_pyro.evaluate(model, None, targets, frames=frames, **protocol)
            for frames, targets in MPI3D_TESTS.items()
        ]
        return {"test": tests[0] | {"targets": tests[0]["targets"] | tests[1]["targets"]}}
    test = clap_pyro.data.builtin(job.data, "test", None if headline else 1000)
    scores = {"test": clap_pyro.evaluate(model, test, **protocol)}
    if args.authors and job.data in SYNTHETIC and job not in COMPARISON:
        scores["authors"] = clap_pyro.evaluate(model, args.authors / f"{job.data}.hdf5", **protocol)
    if job.bundled:
        scores["intervals"] = probes.intervals(model, test[:300])
    if job in DEFAULTS:
        factors = scores["test"]["factors"]
        if job.data == "boba-1":
            scores["colour_swap"] = probes.colour_swap(
                model, test[:500], factors["color"]["concept"]
            )
        if job.data == "crpm-triangle":
            scores["hidden_row"] = probes.hidden_row(model, test[:450])
    return scores


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return round(value, 4) if isinstance(value, float) else value
