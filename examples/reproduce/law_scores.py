"""How well a run of a practice world names its laws, and finds the frames that break them."""

import numpy as np
from sklearn.metrics import roc_auc_score

import clap_pyro
from clap_pyro.analysis import still_concepts

SURPRISED = 50


def forms(model, world, factors, split="test", count=100):
    """For each moving factor, how often its form is named, and how good its periods are."""
    table = clap_pyro.read_laws(model, world.sequences(split, count))["sequences"]
    periods, rows = world.periods(split, count), {}
    for name, match in factors.items():
        laws = [law for row in table for law in row["laws"] if law["concept"] == match["concept"]]
        rows[name] = {"named": np.mean([law["form"] == world.moving[name].form for law in laws])}
        if name in periods:
            # A law that gives no period counts as wholly wrong.
            found = [law["constants"].get("period", {}) for law in laws]
            mean, low, high = ([p.get(key, 0) for p in found] for key in ("mean", "low", "high"))
            rows[name]["period_error"] = np.median(np.abs(mean / periods[name] - 1))
            rows[name]["coverage"] = np.mean((low <= periods[name]) & (periods[name] <= high))
    return rows


def surprises(model, world, split="test"):
    """Spoil one frame of each sequence. Gives the AUC, and how often the right kind is blamed."""
    data, rng = world.sequences(split, SURPRISED), np.random.default_rng(0)
    names, still, rows = world.info.factor_names, still_concepts(model), np.arange(SURPRISED)
    hue = next((k for k, name in enumerate(names) if "hue" in name), 0)  # A digit is replaced.
    scores = {}
    for fault in ("teleported", "recoloured", "swapped"):
        factors, frames = data.factors.copy(), rng.integers(16, size=SURPRISED)
        spoilt = np.arange(16) == frames[:, None]
        if fault == "swapped":
            others = (frames + rng.integers(1, 16, SURPRISED)) % 16
            factors[rows, frames] = data.factors[rows, others]
            factors[rows, others], spoilt[rows, others] = data.factors[rows, frames], True
        for k in {"teleported": map(names.index, world.moving), "recoloured": [hue]}.get(fault, []):
            low, high = np.quantile(data.factors[..., k], [0.01, 0.99])
            jump = rng.uniform(0.25, 0.75, SURPRISED) * (high - low)
            factors[rows, frames, k] = low + (factors[rows, frames, k] - low + jump) % (high - low)
        found = clap_pyro.surprise(
            model, clap_pyro.Sequences(world.info.render(factors), data.inputs)
        )
        blamed = found["by_concept"][rows, frames].argmax(-1)
        scores[fault] = {
            "auc": roc_auc_score(spoilt.ravel(), found["surprise"].ravel()),
            "blame": np.mean(still[blamed] == (fault == "recoloured")),
        }
    return scores
