"""Probability distributions that models return."""

from bayescore.distributions._predictive import NormalPredictive, Predictive

__all__ = ["NormalPredictive", "Predictive"]
