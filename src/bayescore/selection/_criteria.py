"""Algebraic estimates of the generalisation error, by name or all in one table."""

import inspect
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayescore._core.estimator import as_fitted
from bayescore._core.validation import check_choice, check_count, row_weights
from bayescore.selection import _criteria_counted as counted
from bayescore.selection import _criteria_point as point
from bayescore.selection import _criteria_posterior as posterior
from bayescore.selection import _criteria_supervised as supervised
from bayescore.selection._criteria_results import Criteria, Criterion, InapplicableError, spelled
from bayescore.selection._criteria_sources import Derivatives, GivenDerivatives, Source
from bayescore.selection._models import unwrap

# Each criterion's formula, and the part of a source that it reads.
_FORMULAS: dict[str, tuple[Callable[..., Criterion], str]] = {
    "Hansen": (point.hansen, "squares"),
    "FPE": (point.fpe, "squares"),
    "FPER": (point.fper, "squares"),
    "GPE": (point.gpe, "squares"),
    "AIC": (point.aic, "counted"),
    "AICc": (point.aicc, "counted"),
    "BIC": (point.bic, "counted"),
    "TIC": (point.tic, "scores"),
    "NIC": (point.gic, "scores"),
    "GIC": (point.gic, "scores"),
    "GEN": (point.gen, "scores"),
    "DIC": (posterior.dic, "draws"),
    "WAIC": (posterior.waic, "draws"),
    "PSIS-LOO": (posterior.psis_loo, "draws"),
}


def _of_derivatives(model: Derivatives, sample_weight: Any = None) -> Source:
    return GivenDerivatives(model, partial(row_weights, sample_weight))


def _of_trace(model: Any, log_likelihood: Any = None, sample_weight: Any = None) -> Source:
    return posterior.of_trace(model, log_likelihood, partial(row_weights, sample_weight))


def _of_draws(model: ArrayLike, sample_weight: Any = None) -> Source:
    return posterior.GivenDraws(model, partial(row_weights, sample_weight))


# By the name of a class or its base, so that no family is imported for another's sake.
_READERS: dict[str, Callable[..., Source]] = {
    "Derivatives": _of_derivatives,
    "Trace": _of_trace,
    "BayesianLinearRegression": supervised.linear_regression,
    "BayesianGLM": supervised.glm,
    "BayesianLogisticRegression": supervised.logistic,
    "RVMRegressor": supervised.rvm,
    "RVMClassifier": supervised.rvm,
    "GPRegressor": supervised.gp_regressor,
    "SparseGPRegressor": supervised.gp_regressor,
    "GPClassifier": supervised.gp_classifier,
    "BaseMixture": counted.mixture,
    "MixtureOfExperts": counted.experts,
    "LatentTransformer": counted.latent,
    "BaseHMM": counted.hmm,
    "LinearGaussianSSM": counted.linear_ssm,
    "StructuralSSM": counted.structural_ssm,
}


def _source(model: Any, data: dict[str, Any]) -> Source:
    if isinstance(model, type):
        raise TypeError(f"model must be a fitted model; got the class {model.__name__}. Fit one.")
    if isinstance(model, list | tuple) and any(hasattr(each, "fit") for each in model):
        raise TypeError(f"model must be one model; got {len(model)}. Pass each in turn.")
    if data["X"] is not None:
        model, data["X"] = unwrap(model, data["X"])
    kind = type(model).__name__
    own = (
        each.__name__ for each in type(model).__mro__ if each.__module__.startswith("bayescore.")
    )
    reader = next((_READERS[name] for name in own if name in _READERS), None)
    if reader is None and (isinstance(model, list | tuple) or hasattr(model, "__array__")):
        reader = _of_draws
    if reader is None:
        if not (isinstance(model, BaseEstimator) or hasattr(model, "log_likelihood")):
            raise TypeError(
                "model must be a fitted model, Derivatives, a Trace or a draws x rows array of log "
                f"likelihoods; got {model!r:.100}."
            )
        return Source(
            f"{kind} gives no count of parameters, gradients or draws for its rows. Use "
            "cross-validation, or pass Derivatives or a draws x rows array of log likelihoods."
        )
    if isinstance(model, BaseEstimator):
        check_is_fitted(model)
    _, *wanted = inspect.signature(reader).parameters.values()
    given = {name: value for name, value in data.items() if value is not None}
    names = [each.name for each in wanted]
    for name in given.keys() - names:
        raise TypeError(f"{name} has no use with {kind}, which takes {', '.join(names)}.")
    for each in wanted:
        if each.default is each.empty and each.name not in given:
            raise TypeError(f"Give the {each.name} that this {kind} was fitted to.")
    return reader(as_fitted(model), **given)


def _compute(name: str, source: Source, dependence: int) -> Criterion:
    formula, part = _FORMULAS[name]
    if name == "GEN":
        formula = partial(formula, lags=dependence)
    with np.errstate(over="ignore", invalid="ignore"):
        found = formula(getattr(source, part))
    if not np.isfinite([found.value, found.standard_error or 0.0]).all():
        raise InapplicableError("it overflows. The model is far from the scale of the data.")
    return found


def information_criterion(
    name: str,
    model: Any,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    dependence: int = 0,
    **data: Any,
) -> Criterion:
    """Estimate the mean log loss of a new row, in nats, from the training rows alone.

    Parameters
    ----------
    name : str
        "Hansen", "FPE", "FPER", "GPE", "AIC", "AICc", "BIC", "TIC", "NIC", "GIC", "GEN", "DIC",
        "WAIC" or "PSIS-LOO", in any case.
    model : fitted model, Derivatives, Trace or array
        An array holds log likelihoods, as (draws, rows) or (chains, draws, rows).
    X, y : arrays
        Those that a fitted model was fitted to.
    dependence : int
        For GEN: rows further apart than this are independent.
    **data
        What else ``fit`` was given, such as ``sample_weight``, ``exposure`` or ``lengths``. A trace
        needs ``log_likelihood``: a function from a draw to each row's, or a ``targets.GLM``.

    Raises
    ------
    ValueError
        With the reason, if the criterion does not apply to the model.
    """
    name = spelled(name, _FORMULAS)
    check_choice("name", name, _FORMULAS)
    if (dependence := check_count("dependence", dependence, 0)) and name != "GEN":
        raise ValueError(f"{name} assumes independent rows. For dependence={dependence}, use GEN.")
    source = _source(model, {"X": X, "y": y, **data})
    try:
        found = _compute(name, source, dependence)
    except InapplicableError as reason:
        raise ValueError(f"{name} does not apply: {reason}") from None
    if found.pareto_k is not None:
        for note in posterior.pareto_note(found.pareto_k, source.draws.n_draws):
            warnings.warn(f"{name}: {note} Use cross-validation.", UserWarning, stacklevel=2)
    return found


def information_criteria(
    model: Any,
    X: ArrayLike | None = None,
    y: ArrayLike | None = None,
    *,
    dependence: int = 0,
    **data: Any,
) -> Criteria:
    """Return every criterion that applies, by name. It prints as a table, with the others' reasons.

    The arguments are those of :func:`information_criterion`. Only GEN reads ``dependence``.
    """
    dependence = check_count("dependence", dependence, 0)
    source, found, reasons = _source(model, {"X": X, "y": y, **data}), {}, {}
    for name in _FORMULAS:
        try:
            found[name] = _compute(name, source, dependence)
        except (InapplicableError, ImportError, MemoryError) as reason:
            reasons[name] = str(reason)
    return Criteria(found, reasons)
