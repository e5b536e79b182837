"""The evidence, or marginal likelihood, of a log density. See docs/evidence.md."""

from bayescore.evidence._annealing import annealed, smc
from bayescore.evidence._bridges import bridge, tempered
from bayescore.evidence._importance import importance
from bayescore.evidence._laplace import laplace
from bayescore.evidence._result import BayesFactor, Evidence, bayes_factor

__all__ = [
    "BayesFactor",
    "Evidence",
    "annealed",
    "bayes_factor",
    "bridge",
    "importance",
    "laplace",
    "smc",
    "tempered",
]
