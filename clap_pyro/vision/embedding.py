"""Coordinates for a picture that changes in ways which no pose describes.

Isomap unrolls the surface on which the pictures lie, so that a coordinate does not fold back on
itself, and independent component analysis then gives each way of changing an axis of its own.
"""

import warnings

import numpy as np
import torch
from torch import Tensor, nn

_LANDMARKS, _NEIGHBOURS = 384, 12
_MOST_AXES, _LEAST_SHARE = 3, 0.04
_SPREAD = 0.25


def unrolled(features: Tensor, axes: int) -> np.ndarray:
    """``(picture, axis)``, with the longest axis first."""
    from sklearn.manifold import Isomap

    isomap = Isomap(
        n_neighbors=min(_NEIGHBOURS, len(features) - 1), n_components=axes, eigen_solver="dense"
    )
    with warnings.catch_warnings(action="ignore"):  # It joins the pieces of a broken surface.
        return isomap.fit_transform(features.double().cpu().numpy())


def axes_needed(features: Tensor) -> int:
    variances = unrolled(features, _MOST_AXES).var(0)
    return max(int((variances > _LEAST_SHARE * variances[0]).sum()), 1)


class Embedding(nn.Module):
    """From a picture's features to its coordinates, by kernel regression on a few pictures."""

    landmarks: Tensor
    weights: Tensor
    width: Tensor

    def __init__(self, features: int, axes: int) -> None:
        super().__init__()
        self.register_buffer("landmarks", torch.zeros(_LANDMARKS, features))
        self.register_buffer("weights", torch.zeros(_LANDMARKS, axes))
        self.register_buffer("width", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        return self._likeness(features) @ self.weights

    def calibrate(self, features: Tensor) -> None:
        from sklearn.decomposition import FastICA

        places = unrolled(features, self.weights.shape[1])
        if not places.std(0).all():
            return
        with warnings.catch_warnings(action="ignore"):  # Any rotation will do for a circle.
            places = FastICA(random_state=0).fit_transform(places)
        self.landmarks.copy_(features[torch.arange(_LANDMARKS) % len(features)])
        self.width.copy_(features.var(0).sum())
        design = self._likeness(features).double()
        ridge = design.T @ design + 1e-3 * torch.eye(_LANDMARKS).to(design)
        wanted = _SPREAD * torch.from_numpy(places).to(design)
        self.weights.copy_(torch.linalg.solve(ridge, design.T @ wanted))

    def _likeness(self, features: Tensor) -> Tensor:
        return 1 / (1 + torch.cdist(features, self.landmarks).square() / self.width)
