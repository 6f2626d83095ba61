"""Disentanglement metrics, for an array of codes or for any encoder."""

from clap_pyro.analysis.metrics.information import mig
from clap_pyro.analysis.metrics.interventions import beta_vae_score, factor_vae_score
from clap_pyro.analysis.metrics.prediction import DCI, dci, lr_accuracy, sap
from clap_pyro.analysis.metrics.samples import SampleSizes
from clap_pyro.analysis.metrics.suites import (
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
