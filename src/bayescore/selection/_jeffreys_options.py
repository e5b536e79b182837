"""Jeffreys' priors as the options of estimators."""

from typing import Any

from bayescore.generative import NaiveBayes
from bayescore.generative._base import GenerativeClassifier
from bayescore.graphical import BayesianNetwork
from bayescore.hmm._base import BaseHMM
from bayescore.linear import BayesianLinearRegression
from bayescore.mixture._base import BaseMixture

_OF_OUTCOMES = "probabilities_prior", "emissionprob_prior"
_OF_LABELS = "weights_prior", "startprob_prior", "transmat_prior"


def dirichlet_options(estimator: Any, family: str, *, everywhere: bool) -> dict[str, Any]:
    """Concentrations of ½ for the observed outcomes, and ``everywhere`` for the labels too."""
    names, needed = [], {}
    if isinstance(estimator, BaseMixture | BaseHMM):
        names = [n for n in _OF_OUTCOMES + _OF_LABELS * everywhere if hasattr(estimator, n)]
        # Maximum likelihood ignores a prior, and under this one there may be no mode.
        needed = {"inference": "variational"}
    elif isinstance(estimator, GenerativeClassifier):
        names = ["probabilities_prior"] * isinstance(estimator, NaiveBayes)
        names += ["class_concentration"] * everywhere
    elif isinstance(estimator, BayesianNetwork):
        names = ["prior"]
    if not names:
        raise ValueError(
            f"{type(estimator).__name__} has no option for the prior of {family} probabilities. "
            "Use a mixture or an HMM of that family, NaiveBayes or BayesianNetwork."
        )
    return dict.fromkeys(names, 0.5) | needed


def flat_options(estimator: Any, family: str, *, independent: bool) -> dict[str, Any]:
    """The one improper prior that an estimator takes, or the reason why it takes none."""
    if isinstance(estimator, BayesianLinearRegression) and family == "regression":
        if not independent and estimator.noise_variance is None:
            raise ValueError(
                "BayesianLinearRegression has the prior 1/σ², which treats the coefficients and "
                "the noise apart. Set independent=True, or give it a noise_variance."
            )
        return {"prior": "flat", "prior_variance": None, "groups": None}
    remedy = {
        "poisson": "A gamma prior of shape 0.5 and a small rate gives nearly its posterior, with "
        "an evidence that depends on the rate chosen.",
        "regression": "BayesianLinearRegression takes it.",
    }.get(family, "Keep the default prior, which is weak and follows the data's scale.")
    raise ValueError(
        f"Jeffreys' {family} prior is improper, and {type(estimator).__name__} cannot take it. "
        f"{remedy} To sample under the prior itself, use its target method."
    )
