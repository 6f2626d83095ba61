"""Sketches in which the pose is a course that sequences share."""

import torch
from torch import Tensor
from torch.nn import functional as F

from clap_pyro.laws.course import course_features
from clap_pyro.rehearsal.axes import ridge
from clap_pyro.rehearsal.excerpts import Excerpts

_MOST_COURSES, _LEAST_TAKERS = 16, 20
_DISTINCT = 0.4
"""The least mean silhouette of motions that count as falling into groups."""
_AXES, _LEAST_AXIS, _SPREAD = 8, 0.1, 0.5


def grouped_poses(data: Excerpts) -> tuple[Tensor, Tensor] | None:
    """If the motions fall into a few groups: each excerpt's group, and each group's poses.

    A pose is the main components of the group's mean frame, in which the looks cancel.
    """
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    motions = F.normalize((data.sharp - data.sharp.mean(1, keepdim=True)).flatten(1)).numpy()
    counts = range(2, min(_MOST_COURSES, data.sequences // _LEAST_TAKERS) + 1)
    if not (counts and (data.x == data.x[:1]).all() and motions.std(0).any()):
        return None
    found = [KMeans(count, n_init=3, random_state=0).fit_predict(motions) for count in counts]
    scores = [silhouette_score(motions, groups) for groups in found]
    if max(scores) < _DISTINCT:
        return None
    groups = torch.from_numpy(found[scores.index(max(scores))]).long()
    means = torch.stack([data.sharp[groups == k].mean(0) for k in groups.unique()])
    means = means - means.mean((0, 1))
    _, sizes, axes = torch.linalg.svd(means.flatten(0, 1), full_matrices=False)
    poses = means @ axes[sizes >= _LEAST_AXIS * sizes[0]][:_AXES].T
    return groups, _SPREAD * poses / poses.std((0, 1)).clamp(min=1e-6)


def curves_through(x: Tensor, poses: Tensor, waves: int) -> Tensor:
    """The law's weights for ``(course, frame, concept)`` poses at the inputs ``x``."""
    weights = ridge(course_features(x, waves), poses.permute(1, 2, 0).flatten(1))
    return weights.unflatten(1, (poses.shape[2], -1))
