"""The evidence as a best fit times an Occam factor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from bayescore._core.arrays import Vector
from bayescore._core.validation import per_row
from bayescore.likelihoods._named import named
from bayescore.selection._averaging import own_columns
from bayescore.selection._candidates import Candidate, candidate, likelihood_name
from bayescore.selection._models import is_sequence_model, unwrap
from bayescore.selection._same_data import is_fitted_to
from bayescore.selection._scores import class_places, count_rows, row_losses, targets


class EvidenceSplit(NamedTuple):
    """``log_evidence = log_best_fit + log_occam_factor``, with the fit taken ``at`` this place."""

    log_evidence: float
    log_best_fit: float
    log_occam_factor: float
    at: str


def _label_logs(each: Candidate, latent: np.ndarray, y: Any) -> Vector:
    places = class_places(each.core.classes_, y)
    link = special.log_ndtr if likelihood_name(each.core) == "probit" else special.log_expit
    if latent.ndim == 1:
        return link(np.where(places == 1, latent, -latent))
    if each.kind.startswith("one-vs-rest"):
        own = places[:, None] == np.arange(latent.shape[1])
        return link(np.where(own, latent, -latent)).sum(axis=1)
    return special.log_softmax(latent, axis=1)[np.arange(len(places)), places]


def _target_logs(model: Any, latent: np.ndarray, y: Any, options: dict[str, Any]) -> Vector:
    n_rows, name, noise = len(latent), likelihood_name(model), model.noise_variance_
    Y, options = targets(y, n_rows), dict(options)
    if name == "gaussian":
        known = per_row("row_noise_variance", options.pop("row_noise_variance", None), n_rows, 0.0)
        for key in options:
            raise TypeError(f"A Gaussian likelihood takes no {key}. Leave it out.")
        if not (variances := known[:, None] + noise).all():
            raise ValueError(
                "The model has no noise, so its best fit is infinite. Give the row_noise_variance "
                "that it was fitted with, or fit it with a positive noise_variance."
            )
        return stats.norm.logpdf(Y, latent.reshape(Y.shape), np.sqrt(variances)).sum(axis=1)
    for key in getattr(model, "_amounts", ()):
        if options.get(key) is None:
            raise ValueError(f"The model was fitted with {key}. Give the same {key}= here.")
    likelihood, offset = named(name, n_rows, variance=noise, df=model._df, **options)
    return likelihood.log_factor(Y[:, 0], latent + offset) + likelihood.log_constant(Y[:, 0])


def _require_own_data(each: Candidate, data: Any, y: Any, sample_weight: Any) -> None:
    """Digests that cover known states, lags or a joint table cannot be made from ``data``."""
    unchecked = each.is_joint or bool(getattr(each.core, "n_lags", 0))
    if unchecked or (is_sequence_model(each.core) and y is not None):
        return
    if not is_fitted_to(each, data, sample_weight):
        raise ValueError(
            "The model was fitted to different data. Give the rows and sample_weight of its fit, "
            "which must have been one call."
        )


def _best_fit(
    each: Candidate, X: Any, y: Any, sample_weight: Any, options: dict[str, Any]
) -> tuple[float, str]:
    model, X = unwrap(each.model, own_columns(each.model, X))
    if not hasattr(model, "fit"):
        raise TypeError(f"A {type(model).__name__} keeps no likelihood to split its evidence by.")
    supervised, sequential = each.has_targets, is_sequence_model(model)
    if y is None and supervised:
        raise ValueError(f"The evidence of a {type(model).__name__} covers y. Give y.")
    if y is not None and not sequential and count_rows(y) != count_rows(X):
        raise ValueError(f"X has {count_rows(X)} rows and y {count_rows(y)}; they must be equal.")
    if sequential and sample_weight is not None:
        raise ValueError("The evidence of weighted sequences cannot be split. Repeat them instead.")
    _require_own_data(each, y if supervised else X, y, sample_weight)
    if sequential:
        if hasattr(model, "n_harmonics_"):
            raise ValueError(
                "StructuralSSM's likelihood is diffuse: it leaves out the first rows, which its "
                "evidence covers, so the two have no ratio. Split a LinearGaussianSSM's."
            )
        given = () if y is None else (y,)
        return model.log_likelihood(X, *given, **options), "fitted parameters"
    for key in options if each.is_classifier else ():
        raise TypeError(f"The likelihood of a {type(model).__name__} takes no {key}. Leave it out.")
    # Under BIC the parameters are points already, and a mixture's mean would not describe it.
    if hasattr(model, "predict_latent") and each.kind != "BIC":
        latent, at = model.predict_latent(X)[0], "posterior centre"
        if each.is_classifier:
            logs = _label_logs(each, latent, y)
        else:
            logs = _target_logs(model, latent, y, options)
    elif each.is_joint:
        joint, at = model.predict_joint_log_proba(X), "posterior predictive"
        known = np.asarray(y).reshape(-1, 1) == model.classes_
        # A row with no label may be of any class.
        logs = special.logsumexp(joint, axis=1, b=known | ~known.any(axis=1, keepdims=True))
    else:
        logs = -row_losses(model, X, y if supervised else None, params=options)
        integrated = each.kind == "Monte Carlo" or hasattr(model, "degrees_of_freedom_")
        at = "posterior predictive" if integrated else "fitted parameters"
    weight = per_row("sample_weight", sample_weight, len(logs), 1.0)
    return float(weight[weight > 0] @ logs[weight > 0]), at


def split_evidence(
    model: Any,
    X: Any = None,
    y: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    *,
    log_likelihood: Callable[[Vector], float] | None = None,
    **options: Any,
) -> EvidenceSplit:
    """Return log p(D) as log p(D given w) at the best w, plus the log of the Occam factor.

    The factor is p(w) / p(w given D): about the share of the prior's volume that the data leave.

    Parameters
    ----------
    model : fitted model, or a result of ``bayescore.evidence``
    X, y, sample_weight, **options
        The data of the model's fit, with any ``exposure``, ``trials``, ``row_noise_variance``,
        ``lengths`` or ``covariates``.
    log_likelihood : callable
        For a result of ``bayescore.evidence``, in place of the data. It is taken at the result's
        ``mode``, or else at the best of its ``draws``.
    """
    each = candidate(type(model).__name__, model)
    if not each.is_estimate:
        if X is None or log_likelihood is not None:
            raise ValueError(
                "A fitted model needs the X that it was fitted to, and no log_likelihood."
            )
        fit, at = _best_fit(each, X, y, sample_weight, options)
    elif not callable(log_likelihood):
        raise ValueError("An Evidence keeps no likelihood. Give log_likelihood=, a function.")
    elif model.mode is not None:
        fit, at = float(log_likelihood(model.mode.copy())), "posterior mode"
    elif model.draws is not None:
        draws = np.unique(model.draws, axis=0)
        fit, at = float(np.max([log_likelihood(draw) for draw in draws])), "best draw"
    else:
        raise ValueError(
            f"This Evidence ({each.kind}) has no mode and no draws. Subtract the log likelihood at "
            "the best draw of your trace from its log_evidence."
        )
    if not np.isfinite(fit):
        raise ValueError(f"The log likelihood at the {at} is {fit}. Give the data of the fit.")
    return EvidenceSplit(each.log_evidence, fit, each.log_evidence - fit, at)
