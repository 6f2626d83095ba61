"""Do disentangled representations help abstract reasoning? (van Steenkiste et al. 2019)"""

from clap_pyro.reasoning.config import ReasoningConfig, StudyConfig
from clap_pyro.reasoning.embeddings import PanelCNN, PanelTable
from clap_pyro.reasoning.puzzles import Puzzles, sample_puzzles
from clap_pyro.reasoning.reasoner import train_wren
from clap_pyro.reasoning.results import StudyResults
from clap_pyro.reasoning.rule_reasoner import rules_accuracy
from clap_pyro.reasoning.solutions_page import save_solutions
from clap_pyro.reasoning.solving import Solutions, solve
from clap_pyro.reasoning.study import describe_study, run_study
from clap_pyro.reasoning.vae import VAE, VaeELBO
from clap_pyro.reasoning.wren import WReN, WReNConfig, wren_search_space

__all__ = [
    "VAE",
    "PanelCNN",
    "PanelTable",
    "Puzzles",
    "ReasoningConfig",
    "Solutions",
    "StudyConfig",
    "StudyResults",
    "VaeELBO",
    "WReN",
    "WReNConfig",
    "describe_study",
    "rules_accuracy",
    "run_study",
    "sample_puzzles",
    "save_solutions",
    "solve",
    "train_wren",
    "wren_search_space",
]
