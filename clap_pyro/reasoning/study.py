"""Running a study: its folder, its cells, and where they run."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from joblib import Parallel, cpu_count, delayed, parallel_config

from clap_pyro.data.grids import GRID_NAMES, FactorGrid, load_grid
from clap_pyro.errors import InputError
from clap_pyro.files import PathLike, check_folder
from clap_pyro.reasoning.cells import BASELINES, plan, read_json, run_cell, write_json
from clap_pyro.reasoning.clap import clap_config, clap_rules_config
from clap_pyro.reasoning.config import StudyConfig
from clap_pyro.reasoning.page import write_page
from clap_pyro.reasoning.puzzles import check_puzzles
from clap_pyro.reasoning.results import StudyResults
from clap_pyro.runtime.devices import choose_device

logger = logging.getLogger(__name__)

_JOBS_ON_A_CARD = 2  # Each process holds a CUDA context of its own.


def run_study(
    config: StudyConfig | str,
    out: PathLike,
    *,
    jobs: int | None = None,
    dask: str | None = None,
    device: str = "cpu",
) -> StudyResults:
    """Run a study in the folder ``out``, or finish the one there.

    It writes ``results.csv``, ``correlations.csv``, ``rule_correlations.csv`` and
    ``study.html``.

    :param config: a configuration, or a preset's name.
    :param jobs: how many cells run at once on this machine; by default one for each core, but
        at most two on a card.
    :param dask: ``"local"``, or the address of a scheduler whose workers see ``out``.
    """
    config = StudyConfig.preset(config) if isinstance(config, str) else config
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give 1 or more.")
    remote = dask not in (None, "local")
    on_card = choose_device("cpu" if remote and device.startswith("cuda") else device).type != "cpu"
    jobs = jobs or (min(cpu_count(), _JOBS_ON_A_CARD) if on_card else cpu_count())
    config = _with_absolute_paths(config)
    grids, folder = _checked_grids(config), Path(out).resolve()
    cells = plan(config, grids)
    if not cells:
        raise InputError("The study is empty. Ask for a VAE, CLAP or a baseline.")

    failures = []
    with _claimed(folder, config):
        pending = [cell for cell in cells if cell.result(folder) is None]
        logger.info("%d of the study's %d cells are still to run.", len(pending), len(cells))
        if pending:
            with _backend(min(jobs, len(pending)), dask):
                outcomes = Parallel(return_as="generator_unordered", batch_size=1)(
                    delayed(run_cell)(cell, config, folder, device, os.getpid()) for cell in pending
                )
                for done, (cell, failure) in enumerate(outcomes, len(cells) - len(pending) + 1):
                    name = f"{cell.grid}/{cell.name}"
                    logger.info("%d/%d %s: %s", done, len(cells), name, failure or "done")
                    failures += [f"{name}: {failure}"] if failure else []
        results = StudyResults.read(folder, config, cells)
        results.write_tables()
        write_page(results, {grid.name: grid for grid in grids.values()})
    if failures:
        raise InputError(
            f"{len(failures)} of {len(cells)} cells failed; the results in {folder} hold the "
            f"others. The first was {failures[0]}"
        )
    return results


def describe_study(config: StudyConfig) -> dict[str, Any]:
    """Check a study, and count the encoders, their WReNs and the baselines' WReNs."""
    cells, wrens = plan(config, _checked_grids(config)), len(config.wren_configs())
    encoders = sum(cell.method not in BASELINES for cell in cells)
    return {
        "encoders": encoders,
        "wrens": encoders * wrens,
        "baseline_wrens": (len(cells) - encoders) * wrens,
        "config": config.model_dump(mode="json"),
    }


def _with_absolute_paths(config: StudyConfig) -> StudyConfig:
    """Workers, and a later resumption, may start in another folder."""
    sources = [s if s in GRID_NAMES else str(Path(s).expanduser().resolve()) for s in config.grids]
    return config.model_copy(update={"grids": sources})


def _checked_grids(config: StudyConfig) -> dict[str, FactorGrid]:
    if config.clap.seeds:
        clap_config(config, config.seed)
    if config.clap_rules.seeds:
        clap_rules_config(config, config.seed)
    grids = {source: load_grid(source, config.image_size) for source in config.grids}
    if len({grid.name for grid in grids.values()}) < len(grids):
        raise InputError("--grids names two files of one kind. Study each in its own folder.")
    for grid in grids.values():
        check_puzzles(grid.puzzle_sizes, config.reasoning.answers, config.reasoning.rules)
    return grids


@contextmanager
def _claimed(folder: Path, config: StudyConfig) -> Iterator[None]:
    check_folder(folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise InputError(f"{folder} is in use. Wait, or choose another --out.") from None
        settings, saved = config.model_dump(mode="json"), read_json(folder / "study.json")
        if saved is None:
            if any(not path.name.startswith(".") for path in folder.iterdir()):
                raise InputError(f"{folder} holds files but no study. Choose another --out.")
            write_json(folder / "study.json", {"config": settings})
        # A setting that is newer than the folder counts at its default.
        elif changed := _differences(
            settings, StudyConfig().model_dump(mode="json") | saved["config"]
        ):
            raise InputError(
                f"{folder} holds a study with other settings for {', '.join(changed)} (see its "
                "study.json). Repeat those to resume it, or choose another --out."
            )
        yield


def _differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return [key for key in first if first[key] != second[key]]


@contextmanager
def _backend(jobs: int, dask: str | None) -> Iterator[None]:
    if dask is None:
        with parallel_config("loky", n_jobs=jobs):
            yield
        return
    try:
        from distributed import Client, LocalCluster
    except ImportError as error:
        raise InputError('--dask needs an extra: in the clone, pip install ".[dask]".') from error
    with ExitStack() as stack:
        scheduler: str | LocalCluster = dask
        if dask == "local":
            cluster = LocalCluster(
                n_workers=jobs,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",  # a free port for the scheduler's status routes
                scheduler_kwargs={"dashboard": False},
            )
            scheduler = stack.enter_context(cluster)
        try:
            stack.enter_context(Client(scheduler))
        except (OSError, ValueError) as error:
            raise InputError(
                f"--dask {dask}: {error}. Give a running scheduler's address, or 'local'."
            ) from error
        with parallel_config("dask", n_jobs=-1):
            yield
