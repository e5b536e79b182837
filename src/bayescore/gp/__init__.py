"""Gaussian process regression, exact and sparse. See docs/gaussian-processes.md."""

from bayescore.gp._base import EvidenceGradient
from bayescore.gp._regressor import GPRegressor
from bayescore.gp._sparse_regressor import SparseGPRegressor

__all__ = ["EvidenceGradient", "GPRegressor", "SparseGPRegressor"]
