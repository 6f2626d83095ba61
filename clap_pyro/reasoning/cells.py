"""A cell of the study: one representation on one grid, from training to its result file."""

import json
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from filelock import FileLock
from joblib import parallel_config

from clap_pyro.analysis.metrics import score_encoder
from clap_pyro.data.grids import FactorGrid, load_grid
from clap_pyro.errors import InputError
from clap_pyro.files import check_folder, write_atomically
from clap_pyro.reasoning.clap import train_clap, train_clap_rules
from clap_pyro.reasoning.config import FORMAT_VERSION, StudyConfig
from clap_pyro.reasoning.embeddings import PanelCNN, PanelEmbedding, PanelTable
from clap_pyro.reasoning.encoders import Encoder, train_vae
from clap_pyro.reasoning.reasoner import train_wren
from clap_pyro.reasoning.rule_reasoner import rules_accuracy
from clap_pyro.reasoning.vae import Method
from clap_pyro.runtime.devices import choose_device, private_randomness
from clap_pyro.runtime.migrations import check_version

BASELINES = ("cnn", "one-hot", "integer")
CLAP_RULES = "clap-rules"

# Pyro's handlers and torch's random state belong to the process, so a worker's threads queue.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Cell:
    source: str  # what load_grid takes
    grid: str
    method: str
    strength: float | None = None
    seed: int | None = None

    @property
    def name(self) -> str:
        strength = "" if self.strength is None else f"-{self.strength:.12g}"
        return f"{self.method}{strength}" + ("" if self.seed is None else f"-seed{self.seed}")

    def folder(self, study: Path) -> Path:
        return study / self.grid / self.name

    def result(self, study: Path) -> dict[str, Any] | None:
        """The finished cell's ``scores``, WReN ``curves`` and accuracy by ``rules``."""
        return read_json(self.folder(study) / "result.json")


def plan(config: StudyConfig, grids: dict[str, FactorGrid]) -> list[Cell]:
    def cells(source: str, name: str) -> Iterator[Cell]:
        yield from (Cell(source, name, baseline) for baseline in config.baselines)
        for seed in range(config.seed, config.seed + config.vae.seeds):
            for method, strengths in config.vae.strengths.items():
                yield from (Cell(source, name, method, float(s), seed) for s in strengths)
        for seed in range(config.seed, config.seed + config.clap.seeds):
            yield Cell(source, name, "clap", None, seed)
        for seed in range(config.seed, config.seed + config.clap_rules.seeds):
            yield Cell(source, name, CLAP_RULES, None, seed)

    every = (cell for source, grid in grids.items() for cell in cells(source, grid.name))
    return list(dict.fromkeys(every))


def run_cell(
    cell: Cell, config: StudyConfig, study: Path, device: str, leader: int
) -> tuple[Cell, str | None]:
    """Finish ``cell`` from wherever it stopped. A failure is returned, so that others go on."""
    _exit_with(leader)
    folder = cell.folder(study)
    try:
        check_folder(folder)
        # A cluster's worker may still be busy with this cell for a study that was stopped.
        with _ONE_AT_A_TIME, FileLock(folder / ".lock"):
            if cell.result(study) is None:
                # Or scikit-learn would hand its trees to a cluster that is full of waiting cells.
                with parallel_config("sequential", n_jobs=1):
                    result = _work(cell, config, folder, choose_device(device))
                write_json(folder / "result.json", {"cell": asdict(cell), **result})
    except InputError as error:
        return cell, str(error)
    return cell, None


def read_json(path: Path) -> dict[str, Any] | None:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}. Delete it to have it made anew.") from error
    version = content.get("format_version") if isinstance(content, dict) else None
    check_version(version, path, FORMAT_VERSION)
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1))


def _work(cell: Cell, config: StudyConfig, folder: Path, device: torch.device) -> dict[str, Any]:
    grid = load_grid(cell.source, config.image_size)
    scores: dict[str, float] = {}
    embedding: PanelEmbedding
    if cell.method not in BASELINES:
        encoder = _train_encoder(cell, grid, config, folder / "encoder", device)
        if (saved := read_json(folder / "scores.json")) is None:
            saved = {"scores": _score(encoder, grid, config)}
            write_json(folder / "scores.json", saved)
        scores, embedding = saved["scores"], PanelTable.of_encoder(grid, encoder.encode)
    elif cell.method != "cnn":
        embedding = PanelTable.of_factors(grid, one_hot=cell.method == "one-hot")
    curves = []
    for index, wren in enumerate(config.wren_configs()):
        seed, out = config.seed + index, folder / f"wren{index}"
        if cell.method == "cnn":
            with private_randomness(device, seed):
                embedding = PanelCNN(grid, config.networks)
        curves.append(
            train_wren(grid, embedding, wren, config.reasoning, out, seed=seed, device=device)
        )
    result: dict[str, Any] = {"scores": scores, "curves": curves}
    if isinstance(embedding, PanelTable):
        result["rules"] = rules_accuracy(grid, embedding, config.reasoning, seed=config.seed)
    return result


def _train_encoder(
    cell: Cell, grid: FactorGrid, config: StudyConfig, out: Path, device: torch.device
) -> Encoder:
    assert cell.seed is not None
    if cell.method == CLAP_RULES:
        return train_clap_rules(grid, cell.seed, config, out, device)
    if cell.strength is None:
        return train_clap(grid, cell.seed, config, out, device)
    return train_vae(grid, cast(Method, cell.method), cell.strength, cell.seed, config, out, device)


def _score(encoder: Encoder, grid: FactorGrid, config: StudyConfig) -> dict[str, float]:
    options, rng = config.metrics, np.random.default_rng([config.seed, 2])
    images = grid.observe(grid.sample_factors(min(options.sizes.reconstruction, 1000), rng), rng)
    pixels = images / np.float32(255)
    with private_randomness(encoder.device, config.seed):
        scores = score_encoder(
            encoder.encode,
            grid,
            reconstruct=encoder.reconstruct,
            sizes=options.sizes,
            classifier=options.classifier,
            seed=config.seed,
        )
        guesses = {"squared_error": encoder.reconstruct(images), "mean_image_error": pixels.mean(0)}
    for name, guess in guesses.items():
        scores[name] = float(np.square(guess - pixels).sum(dtype=np.float64) / len(pixels))
    return scores


@cache
def _exit_with(leader: int) -> None:
    """End this worker if the study that started it is killed, as nothing else would."""

    def watch() -> None:
        while os.getppid() == leader:
            time.sleep(0.5)
        os._exit(1)

    if os.getppid() == leader:
        threading.Thread(target=watch, daemon=True).start()
