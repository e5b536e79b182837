"""Probability distributions that models return."""

from bayescore.distributions._predictive import NormalPredictive, Predictive
from bayescore.distributions._student_predictive import StudentPredictive

__all__ = ["NormalPredictive", "Predictive", "StudentPredictive"]
