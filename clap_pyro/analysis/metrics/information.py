"""The mutual information gap (Chen et al. 2018)."""

import numpy as np
from numpy.typing import ArrayLike

from clap_pyro.analysis.metrics.samples import as_pair, require_varying, to_classes, top_two_gap


def mig(codes: ArrayLike, factors: ArrayLike, *, bins: int = 20) -> float:
    """Mean over factors of (I(best code; factor) − I(second best; factor)) / H(factor).

    :param codes: (samples, codes); each is cut into ``bins`` bins of equal width.
    :param factors: (samples, factors).
    """
    from scipy.stats import entropy
    from sklearn.metrics import mutual_info_score

    codes, factors = as_pair(codes, factors)
    classes = to_classes(factors[:, require_varying(factors)], len(factors)).T
    binned = [np.digitize(c, np.linspace(c.min(), c.max(), bins + 1)[:-1]) for c in codes.T]
    information = np.array([[mutual_info_score(f, c) for f in classes] for c in binned])
    entropies = np.array([entropy(np.bincount(factor)) for factor in classes])
    return float(np.mean(top_two_gap(information) / entropies))
