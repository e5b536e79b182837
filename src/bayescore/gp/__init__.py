"""Gaussian processes. See docs/gaussian-processes.md and docs/gp-classification.md."""

from bayescore.gp._classifier import GPClassifier
from bayescore.gp._evidence import EvidenceGradient
from bayescore.gp._regressor import GPRegressor
from bayescore.gp._sparse_classifier import SparseGPClassifier
from bayescore.gp._sparse_regressor import SparseGPRegressor

__all__ = [
    "EvidenceGradient",
    "GPClassifier",
    "GPRegressor",
    "SparseGPClassifier",
    "SparseGPRegressor",
]
