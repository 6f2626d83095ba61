"""Disentanglement metrics, for an array of codes or for any encoder."""

from clap_pyro.analysis.metrics._information import mig
from clap_pyro.analysis.metrics._interventions import beta_vae_score, factor_vae_score
from clap_pyro.analysis.metrics._prediction import DCI, dci, lr_accuracy, sap
from clap_pyro.analysis.metrics._samples import SampleSizes
from clap_pyro.analysis.metrics._suites import (
    reconstruction_error,
    score_codes,
    score_concepts,
    score_encoder,
    score_file,
    score_interventions,
)

__all__ = [
    "DCI",
    "SampleSizes",
    "beta_vae_score",
    "dci",
    "factor_vae_score",
    "lr_accuracy",
    "mig",
    "reconstruction_error",
    "sap",
    "score_codes",
    "score_concepts",
    "score_encoder",
    "score_file",
    "score_interventions",
]
