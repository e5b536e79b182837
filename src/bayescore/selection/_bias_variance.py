"""A learner's mean error over training sets, as noise + bias + variance."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import (
    Seed,
    as_distributions,
    as_finite,
    check_choice,
    check_count,
    row_weights,
)
from bayescore.selection._average_model import cross_entropies, divergences
from bayescore.selection._clones import Refitter
from bayescore.selection._mean_loss import mean_loss
from bayescore.selection._models import is_density_model, is_sequence_model, learner, unwrap
from bayescore.selection._resampling import Sample, Split, bootstrap_splits
from bayescore.selection._scores import (
    class_log_probabilities,
    class_places,
    count_rows,
    distributions,
    labels,
    take,
)


@dataclass(frozen=True, eq=False)
class BiasVariance:
    """total = noise + bias + variance, as mean losses a row. ``bias`` is the squared bias or KL.

    Without the true distribution ``noise`` and ``bias`` are None, and only their sum is known.
    ``standard_errors`` maps the name of each known part to its standard error.
    """

    total: float
    noise: float | None
    bias: float | None
    variance: float
    noise_and_bias: float
    standard_errors: dict[str, float]


def _check_learner(model: Any, loss: str, n_rows: int, count: int) -> None:
    check_choice("loss", loss, ("log", "squared"))
    if is_sequence_model(model):
        raise ValueError("Bias and variance need independent rows. For sequences, use k_fold.")
    if is_density_model(learner(model)) and not is_classifier(model):
        raise ValueError(
            f"Bias and variance need a regressor or a classifier; got {type(model).__name__}. For "
            "a density model, use k_fold."
        )
    if loss == "squared" and is_classifier(model):
        raise ValueError("loss='squared' does not apply to a classifier's labels. Use loss='log'.")
    floats = n_rows * (10.0 * count + 1500 * (loss == "log"))
    require_memory(floats, f"Keeping {count} predictions of {n_rows:,} rows", "Use fewer rows.")


def _prediction(fitted: Any, X: Any, loss: str, classes: Any, params: Mapping[str, Any]) -> Any:
    """Means, a Predictive, or log probabilities with a row for each of ``classes``."""
    fitted, X = unwrap(fitted, X)
    if classes is not None:
        places = class_places(classes, fitted.classes_)
        if (places < 0).any():
            raise ValueError(
                f"A fit has the classes {fitted.classes_.tolist()}, but the columns of truth are "
                f"{list(classes)}. Give classes=, with a label for each column."
            )
        logs = np.full((len(classes), count_rows(X)), -np.inf)
        logs[places] = class_log_probabilities(fitted, X).T
        return logs
    if loss == "log":
        found: Any = distributions(fitted, X, params)
    else:
        given = {name: value for name, value in params.items() if name != "row_noise_variance"}
        found = as_finite(
            "The prediction", np.reshape(fitted.predict(X, **given), (count_rows(X), -1)), 2
        ).T
    if len(found) != 1:
        raise ValueError(f"y must have one output; got {len(found)}. Take them one at a time.")
    return found[0]


def _variances(fits: list[Any], used: np.ndarray, loss: str) -> Matrix:
    """By fit and row, with Bessel's correction: exact for squared loss, first-order for KL."""
    count = used.sum(axis=0)
    if loss == "squared":
        found = (np.array(fits) - np.mean(fits, axis=0, where=used)) ** 2
    else:
        found = np.maximum(divergences(fits, used), 0)
    return found * count / (count - 1)


def _parts(
    totals: Matrix, variances: Matrix, used: np.ndarray, weights: Vector, units: Indices | None
) -> tuple[dict[str, float], dict[str, float]]:
    """Means over fits and rows, and their standard errors. Rows with ``units`` are a sample too.

    The average model minimises the variance, so to first order its own error adds nothing.
    """
    values, errors, counts = {}, {}, used.sum(axis=0)
    shares = weights / weights.sum()
    totals, variances = np.where(used, totals, 0), np.where(used, variances, 0)
    for name, table in [
        ("total", totals),
        ("variance", variances),
        ("noise_and_bias", totals - variances),
    ]:
        means = table.sum(axis=0) / counts
        effects = (used * (table - means)) @ (shares / np.sqrt(counts * (counts - 1)))
        rows = 0.0 if units is None else mean_loss("", "", means, weights, units).standard_error
        values[name], errors[name] = float(shares @ means), math.hypot(rows, *effects)
    return values, errors


def _require_finite(losses: Vector) -> None:
    if not np.isfinite(losses).all():
        raise ValueError(
            f"The loss at row {np.argmin(np.isfinite(losses))} is not finite, so it has no parts: "
            "a distribution is certain, or a fit never saw a class. Use a model with a prior, or "
            "more training rows."
        )


def _true_moments(truth: Any, n_rows: int) -> tuple[Vector, Vector]:
    if not hasattr(truth, "ppf"):
        raise ValueError(
            "truth must be the distribution of y at each row, such as NormalPredictive(mean, std) "
            f"or one of SciPy's; got {type(truth).__name__}."
        )
    if np.shape(mean := truth.mean()) not in ((), (n_rows,)):
        raise ValueError(f"truth must have the {n_rows} rows of X; got shape {np.shape(mean)}.")
    return np.broadcast_to(mean, n_rows), np.broadcast_to(truth.var(), n_rows)


def bias_variance(
    model: Any,
    generate: Callable[[np.random.Generator], tuple[Any, Any]],
    X: Any,
    truth: Any,
    *,
    loss: str = "log",
    n_repeats: int = 100,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> BiasVariance:
    """Split a learner's error on simulated data into noise, bias and variance.

    Under log loss, E[−log p̂] = H(p) + KL(p ‖ p̄) + E[KL(p̄ ‖ p̂)], where p is the truth, p̂ a fit and
    p̄ ∝ exp(E[log p̂]) the average model (Heskes). Under squared loss the parts are the variance of
    y, the squared error of the mean prediction, and the variance of the predictions.

    Parameters
    ----------
    model : regressor or classifier
    generate : callable
        Takes a NumPy generator and returns a training set ``(X, y)``.
    X : the inputs at which the fits are judged
    truth : Predictive, frozen SciPy distribution, or array of shape (n_rows, n_classes)
        The distribution of y at each row of X. A classifier takes the array of probabilities.
    loss : {"log", "squared"}
    n_repeats : int
        Training sets. The estimates allow for their being few, so a bias near 0 may be negative.
    classes : array of shape (n_classes,), optional
        The labels of the columns of ``truth``. None is 0, 1, 2, ...
    sample_weight : array of shape (n_rows,), optional
        Weights of the rows of X.
    random_state, n_jobs
        As in :func:`k_fold`.
    """
    refitter, n_rows = Refitter(model, random_state, n_jobs), count_rows(X)
    _check_learner(model, loss, n_rows, check_count("n_repeats", n_repeats, 2))
    weights, names = row_weights(sample_weight, n_rows), None
    if not callable(generate):
        raise ValueError(
            f"generate must be a function of a NumPy generator; got {type(generate).__name__}. "
            "For one data set, use bootstrap_bias_variance."
        )
    if is_classifier(model):
        with np.errstate(divide="ignore"):
            truth = np.log(as_distributions("truth", truth, 2)).T
        names = list(range(len(truth))) if classes is None else labels(classes, "classes").tolist()
        if truth.shape != (len(names), n_rows):
            raise ValueError(f"truth must have shape {(n_rows, len(names))}; got {truth.T.shape}.")
    else:
        mean, noise = _true_moments(truth, n_rows)

    def job(copy: Any, data: Any) -> Any:
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise ValueError(f"generate must return (X, y); got {type(data).__name__}.")
        return _prediction(copy.fit(*data), X, loss, names, {})

    # The user's function runs in one thread, so it need not be safe in several.
    fits = list(refitter.map(job, map(generate, refitter.generator.spawn(n_repeats))))
    with np.errstate(divide="ignore", invalid="ignore"):
        if loss == "squared":
            totals = noise + (np.array(fits) - mean) ** 2
        else:
            noise, totals = cross_entropies(truth, fits, n_rows)
        _require_finite(totals.sum(axis=0) - noise)
    used = np.ones((n_repeats, n_rows), bool)
    values, errors = _parts(totals, _variances(fits, used, loss), used, weights, None)
    least = float(np.average(noise, weights=weights))
    errors |= {"noise": 0.0, "bias": errors["noise_and_bias"]}
    bias = values["noise_and_bias"] - least
    return BiasVariance(noise=least, bias=bias, standard_errors=errors, **values)


def bootstrap_bias_variance(
    model: Any,
    X: Any,
    y: Any,
    *,
    loss: str = "log",
    n_resamples: int = 100,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    params: Mapping[str, Any] | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> BiasVariance:
    """Split a learner's out-of-bag error on one data set into variance and the rest.

    Each row is judged by the fits to resamples that leave it out. One y a row cannot tell noise
    from bias, so the result has only their sum. The losses are those of :func:`bias_variance`, and
    the other arguments those of :func:`k_fold`.
    """
    refitter = Refitter(model, random_state, n_jobs)
    _check_learner(model, loss, count_rows(X), check_count("n_resamples", n_resamples, 2))
    if y is None:
        raise ValueError("Bias and variance need a regressor or a classifier, and its y; got None.")
    sample = Sample(model, X, y, loss, groups, sample_weight, params)
    rows = sample.rows
    inputs, given = take(sample.X, rows), sample.params_of(rows)
    names = np.unique(labels(y)[rows]) if is_classifier(model) else None

    def job(copy: Any, split: Split) -> tuple[Any, np.ndarray, Vector]:
        fitted, used = sample.fit(copy, split.train), np.isin(rows, split.test)
        losses = np.zeros(len(sample))
        losses[split.test] = sample.losses(fitted, split.test)
        return _prediction(fitted, inputs, loss, names, given), used, losses

    splits = bootstrap_splits(sample, n_resamples, refitter.generator)
    found = list(refitter.map(job, (split for split in splits if len(split.test))))
    used = np.array([each[1] for each in found]).reshape(-1, len(rows))
    counts = used.sum(axis=0)
    if counts.max() < 2:
        raise ValueError(f"No row was left out twice. Raise n_resamples (now {n_resamples}).")
    totals = np.array([each[2] for each in found])
    _require_finite(totals.sum(axis=0))
    used[:, counts < 2] = True  # such rows get no weight, but must not divide by zero
    variances = _variances([each[0] for each in found], used, loss)
    weights = sample.weights[rows] * (counts > 1)
    values, errors = _parts(totals[:, rows], variances, used, weights, sample.units[rows])
    return BiasVariance(noise=None, bias=None, standard_errors=errors, **values)
