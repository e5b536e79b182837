"""What a kind of estimator needs of a table. Each takes a model, fitted or not."""

import inspect
from typing import Any

from bayescore.cli._models import kind


def package(model: Any) -> str:
    return type(model).__module__.split(".")[1]


def takes(method: Any, name: str) -> bool:
    return name in inspect.signature(method).parameters


def is_sequential(model: Any) -> bool:
    return takes(model.fit, "lengths")


def is_network(model: Any) -> bool:
    return kind(model) == "BayesianNetwork"


def is_tagger(model: Any) -> bool:
    return kind(model) == "LinearChainCRF"


def is_regressor(model: Any) -> bool:
    return bool(model.__sklearn_tags__().estimator_type == "regressor")


def is_classifier(model: Any) -> bool:
    return is_tagger(model) or model.__sklearn_tags__().estimator_type == "classifier"


def is_supervised(model: Any) -> bool:
    return is_regressor(model) or is_classifier(model)


def has_many_outputs(model: Any) -> bool:
    return bool(model.__sklearn_tags__().target_tags.multi_output)


def takes_unlabelled_rows(model: Any) -> bool:
    return package(model) == "generative" or kind(model) == "HarmonicClassifier"


def takes_gaps(model: Any) -> bool:
    """Whether a missing input can be integrated out, or left out."""
    if is_tagger(model):
        return getattr(model, "_vocabulary", None) is not None
    own = package(model) in ("hmm", "statespace") or is_network(model)
    return own or bool(model.__sklearn_tags__().input_tags.allow_nan)


def takes_target_gaps(model: Any) -> bool:
    partly = takes_unlabelled_rows(model) or kind(model) == "MixtureOfExperts"
    return partly or not is_supervised(model)


def takes_symbols(model: Any) -> bool:
    return kind(model) in ("CategoricalHMM", "CategoricalMixture")


def takes_text(model: Any) -> bool:
    return kind(model) in ("NaiveBayes", "BayesianNetwork", "LinearChainCRF")


def row_arguments(model: Any) -> list[str]:
    """The arguments of ``fit``, besides X and y, that a table's columns can fill."""
    unused = {"X", "y", "lengths"}
    # Every HMM has covariates in its signature, and all but the regressions refuse them.
    if package(model) == "hmm" and "Regression" not in kind(model):
        unused.add("covariates")
    parameters = inspect.signature(model.fit).parameters
    return [n for n, p in parameters.items() if n not in unused and p.kind != p.VAR_KEYWORD]


def needs_reference(model: Any) -> bool:
    """Whether an indicator for every category, whose sum is constant, would make a singular fit."""
    if kind(model).startswith("Multinomial"):
        return False  # the sum is the row's one trial
    if not is_supervised(model) or package(model) in ("generative", "mixture"):
        return True
    prior = getattr(model, "prior", None)
    return isinstance(prior, str) and prior == "flat" and model.fit_intercept
