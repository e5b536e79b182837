"""Classifiers that model each class's rows. See docs/generative-classifiers.md."""

from bayescore.generative._gaussian import GaussianClassifier
from bayescore.generative._naive import NaiveBayes

__all__ = ["GaussianClassifier", "NaiveBayes"]
