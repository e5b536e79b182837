"""Priors under which the noise variance integrates out: normal-inverse-gamma, and flat."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import as_floats, check_number
from bayescore.distributions._family import Columns
from bayescore.distributions._regression import resolution
from bayescore.linear._regression_design import triangle
from bayescore.linear._regression_posterior import (
    Outcome,
    RegressionPosterior,
    solve,
    solve_in_columns,
)
from bayescore.linear._regression_problem import Problem
from bayescore.linear._regression_statistics import Statistics, merge, statistics

# An intercept whose prior is not given has ten times the noise's sd.
_INTERCEPT_PRECISION = 0.01


def per_column(name: str, values: ArrayLike, n_features: int) -> Vector:
    array = as_floats(name, values)
    if array.shape not in ((), (n_features,)):
        raise ValueError(
            f"{name} must be a number, or one for each of the {n_features} columns of X; got "
            f"shape {array.shape}."
        )
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite; got {array[~np.isfinite(array)].flat[0]}.")
    return np.broadcast_to(array, n_features).copy()


@dataclass(frozen=True, kw_only=True, eq=False)
class NormalInverseGamma:
    """The prior σ² ~ InverseGamma(shape, rate), and coef | σ² ~ N(mean, σ² precision⁻¹).

    Parameters
    ----------
    mean : float or array of shape (n_features,)
    precision : float, or array of shape (n_features,) or (n_features, n_features)
        In units of the noise's precision 1/σ².
    shape, rate : float
        Of the gamma distribution of 1/σ².
    intercept_mean, intercept_precision : float, optional
        intercept | σ² ~ N(intercept_mean, σ² / intercept_precision), where X is zero. Give both or
        neither. By default the function's value at the mean of X is N(mean of y, 100 σ²).
    """

    mean: ArrayLike = 0.0
    precision: ArrayLike
    shape: float
    rate: float
    intercept_mean: float | None = None
    intercept_precision: float | None = None

    def __post_init__(self) -> None:
        check_number("shape", self.shape)
        check_number("rate", self.rate)
        if (self.intercept_mean is None) != (self.intercept_precision is None):
            raise ValueError("Give both intercept_mean and intercept_precision, or neither.")
        if self.intercept_mean is not None:
            check_number("intercept_precision", self.intercept_precision)
            if not np.isfinite(as_floats("intercept_mean", self.intercept_mean, 0)):
                raise ValueError(f"intercept_mean must be finite; got {self.intercept_mean}.")


def _precision_root(values: ArrayLike, n_features: int) -> tuple[Vector, Matrix | None]:
    """The diagonal of the precision's inverse, with its upper Cholesky factor if it is a matrix."""
    precision = as_floats("precision", values)
    if precision.shape != (n_features, n_features):
        diagonal = per_column("precision, unless a square matrix,", precision, n_features)
        check_number("precision", float(diagonal.min()))
        return 1 / diagonal, None
    try:
        root = np.asarray(np.linalg.cholesky(precision).T, np.float64)
        sizes = np.sqrt(precision.diagonal())
        if (np.abs(precision - precision.T) <= 1e-8 * np.outer(sizes, sizes)).all():
            return (solve_triangular(root, np.eye(n_features)) ** 2).sum(axis=1), root
    except ValueError:
        pass
    raise ValueError("precision must be a finite, symmetric, positive definite matrix.")


def with_intercept_prior(
    total: Statistics, prior: NormalInverseGamma, n_features: int, n_outputs: int
) -> Statistics:
    """A given prior on the intercept is one more row, at zero, with its precision as weight."""
    if prior.intercept_precision is None:
        return total
    values = np.full((1, n_outputs), prior.intercept_mean, float)
    row = statistics(
        sparse.csr_array((1, n_features)), values, np.full(1, prior.intercept_precision)
    )
    return merge(total, row) or total


def fit_conjugate(
    problem: Problem, prior: NormalInverseGamma, n_rows: float, intercept: bool
) -> list[Outcome]:
    """``problem`` holds the ``n_rows`` rows, and that of :func:`with_intercept_prior`."""
    design, n_features = problem.design, problem.design.shape[1]
    mean = per_column("mean", prior.mean, n_features)
    ratios, root = _precision_root(prior.precision, n_features)
    level_precision = prior.intercept_precision or _INTERCEPT_PRECISION
    shape, outcomes = prior.shape + n_rows / 2, []
    for target in problem.targets:
        values = target.values - design.times(mean)
        if root is None:
            solution = solve(design, values, ratios)
        else:
            solution = solve_in_columns(design, values, np.arange(n_features), root)
        noise = (prior.rate + solution.misfit / 2) / shape
        log_det = solution.log_det + intercept * np.log1p(n_rows / level_precision)
        log_evidence = (
            gammaln(shape)
            - gammaln(prior.shape)
            - shape * np.log1p(solution.misfit / 2 / prior.rate)
            - (n_rows * np.log(2 * np.pi * prior.rate) + log_det) / 2
        )
        posterior = RegressionPosterior(
            coef=mean + solution.coef,
            root=solution.root,
            active=solution.active,
            ratios=ratios,
            level=target.level,
            level_variance=intercept * noise / (n_rows + level_precision),
            noise=noise,
            df=2 * shape,
        )
        outcomes.append(Outcome(posterior, noise * ratios, [log_evidence]))
    return outcomes


def _check_rank(problem: Problem, pivots: Vector, labels: list[str], intercept: bool) -> None:
    variances = np.where(problem.norms > 0, problem.norms**2 / problem.weight, np.inf)
    dependent = pivots <= resolution(Columns(problem.centre, variances)) * problem.norms
    if dependent.any():
        raise ValueError(
            f"{labels[np.argmax(dependent)]} is a combination of the columns before it"
            f"{' and the intercept' * intercept}, so prior='flat' gives no posterior. Drop it, or "
            "use prior='ridge'."
        )


def fit_flat(problem: Problem, labels: list[str], intercept: bool) -> list[Outcome]:
    """Under Jeffreys' prior 1/σ²: least squares, with its Student t intervals."""
    size, first = problem.design.shape[1], problem.targets[0]
    spare, needed = first.count - size, size + intercept + (first.noise is None)
    if spare < 0 or (spare == 0 and first.noise is None):
        raise ValueError(
            f"prior='flat' needs {needed} rows for {size} columns; got n_samples = "
            f"{problem.weight:g}. Give more rows, or use prior='ridge'."
        )
    values = [target.values for target in problem.targets]
    factor = triangle(np.column_stack([problem.design.columns(slice(None)), *values]))
    pivots = np.abs(factor.diagonal()[:size])
    _check_rank(problem, np.pad(pivots, (0, size - len(pivots))), labels, intercept)
    upper, unbounded = factor[:size, :size], np.full(size, np.inf)
    root, outcomes = solve_triangular(upper, np.eye(size)), []
    for target, column in zip(problem.targets, factor.T[size:], strict=True):
        noise = target.noise or column[size:] @ column[size:] / spare
        posterior = RegressionPosterior(
            coef=solve_triangular(upper, column[:size]),
            root=root,
            active=np.arange(size),
            ratios=unbounded,
            level=target.level,
            level_variance=intercept * noise / problem.weight,
            noise=noise,
            df=np.inf if target.noise else spare,
        )
        outcomes.append(Outcome(posterior, unbounded, []))
    return outcomes
