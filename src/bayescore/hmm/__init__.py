"""Hidden Markov models. See docs/hidden-markov-models.md."""

from bayescore.hmm._discrete import BernoulliHMM, CategoricalHMM, MultinomialHMM, PoissonHMM
from bayescore.hmm._gaussian import GMMHMM, GaussianHMM
from bayescore.hmm._online import Forecast, OnlineFilter
from bayescore.hmm._regression import GaussianRegressionHMM, PoissonRegressionHMM
from bayescore.inference.chain import ImpossibleSequenceError

__all__ = [
    "GMMHMM",
    "BernoulliHMM",
    "CategoricalHMM",
    "Forecast",
    "GaussianHMM",
    "GaussianRegressionHMM",
    "ImpossibleSequenceError",
    "MultinomialHMM",
    "OnlineFilter",
    "PoissonHMM",
    "PoissonRegressionHMM",
]
