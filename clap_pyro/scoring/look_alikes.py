"""Which of a model's things is which true one, where no frame tells them apart.

``found`` and ``true`` are places (sequence, frame, thing, 2) in one unit. ``seen`` (sequence,
frame, thing) says where a true thing counts.
"""

import numpy as np


def matched(found: np.ndarray, true: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """For each true thing, the places of one found thing a sequence, or zeros if none is left."""
    from scipy.optimize import linear_sum_assignment

    places = np.zeros(true.shape)
    for row, costs in enumerate((_distances(found, true) * seen[..., None]).sum(1)):
        things, partners = linear_sum_assignment(costs)
        places[row][:, things] = found[row][:, partners]
    return places


def identities(found: np.ndarray, true: np.ndarray, seen: np.ndarray) -> float:
    """The share of sequences in which each true thing is always nearest to one found thing.

    No two may share theirs, or a model that finds a single thing would be perfect.
    """
    if not found.size:
        return 0.0
    nearest = np.eye(found.shape[2], dtype=bool)[_distances(found, true).argmin(-1)]
    ever = (nearest & seen[..., None]).any(1)
    return float(np.mean((ever.sum(1).max(1) <= 1) & (ever.sum(2).max(1) <= 1)))


def _distances(found: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(sequence, frame, true thing, found thing)."""
    return np.linalg.norm(true[:, :, :, None] - found[:, :, None], axis=-1)
