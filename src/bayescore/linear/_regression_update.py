"""``update(total)``: from the statistics of all the rows to each output's posterior."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore.linear._regression_ard import learn_relevance
from bayescore.linear._regression_conjugate import (
    NormalInverseGamma,
    fit_conjugate,
    fit_flat,
    with_intercept_prior,
)
from bayescore.linear._regression_learning import (
    Learned,
    Limits,
    Ridge,
    learn_groups,
    learn_student,
)
from bayescore.linear._regression_posterior import Outcome, RegressionPosterior, solve
from bayescore.linear._regression_problem import Problem, Target, problem_of
from bayescore.linear._regression_statistics import Statistics

# The prior sd of the function at the mean of X, over the sd of y.
_INTERCEPT_WIDTH = 10.0


@dataclass(frozen=True)
class Settings:
    """An estimator's options, checked against the shape of the data."""

    prior: str | NormalInverseGamma
    prior_variance: Vector | None
    noise: list[float | None]  # for each output
    groups: Indices | None
    prior_df: float
    standardize: bool
    intercept: bool
    labels: list[str]  # of the columns of X and then of y


def _learn(
    problem: Problem, settings: Settings, limits: Limits
) -> Iterator[tuple[Learned, Vector | None]]:
    """For each output, the Gaussian prior, and Student's squared scales if it stands for them."""
    pattern, given = settings.prior_variance, settings.prior_variance is not None
    if pattern is None:
        spreads = np.where(problem.norms > 0, problem.norms, np.inf) / np.sqrt(problem.weight)
        pattern = spreads**-2.0 if settings.standardize else np.ones(len(spreads))
    ridge = None
    for target in problem.targets:
        if settings.prior == "student_t":
            yield learn_student(problem, target, pattern, given, settings.prior_df, limits)
        elif given and target.noise is not None:
            yield Learned(pattern / target.noise, target.noise, []), None
        elif settings.groups is not None:
            yield learn_groups(problem, target, pattern, settings.groups, limits), None
        elif settings.prior == "ard":
            yield learn_relevance(problem, target, limits), None
        else:
            ridge = ridge or Ridge(problem.design, pattern, given)  # it serves every output
            yield ridge.learn(target)._replace(history=[]), None


def _condition(
    problem: Problem, settings: Settings, target: Target, learned: Learned, scales: Vector | None
) -> Outcome:
    ratios, noise, history, converged = learned
    solution = solve(problem.design, target.values, ratios)
    # With nothing iterated, the evidence comes from the QR, which columns' sizes do not upset.
    history = history or [target.log_evidence(solution.log_det, solution.misfit, noise)]
    level_variance = 0.0
    if settings.intercept:
        # The mean of y is independent of the rest, and lies at the centre of its prior.
        width = (_INTERCEPT_WIDTH * target.scale) ** 2
        level_variance = 1 / (problem.weight / noise + 1 / width)
        density = -np.log(2 * np.pi * (noise + problem.weight * width)) / 2
        history = [value + density for value in history]
    posterior = RegressionPosterior(
        coef=solution.coef,
        root=solution.root,
        active=solution.active,
        ratios=ratios,
        level=target.level,
        level_variance=level_variance,
        noise=noise,
        df=np.inf,
    )
    variances = settings.prior_variance
    if variances is None:
        variances = ratios * noise if scales is None else scales
    return Outcome(posterior, variances, history, converged)


def update(total: Statistics, settings: Settings, limits: Limits) -> tuple[Problem, list[Outcome]]:
    prior, labels, intercept = settings.prior, settings.labels, settings.intercept
    n_rows, n_outputs = total.weight, len(settings.noise)
    if isinstance(prior, NormalInverseGamma):
        total = with_intercept_prior(total, prior, len(labels) - n_outputs, n_outputs)
        problem = problem_of(total, labels, intercept, settings.noise)
        return problem, fit_conjugate(problem, prior, n_rows, intercept)
    problem = problem_of(total, labels, intercept, settings.noise)
    # One row has no spread, so this much weight on rows that differ cannot be a count of them.
    if n_rows < 1 or (intercept and n_rows < 1 + 1e-9 and problem.norms.any()):
        raise ValueError(
            f"sample_weight sums to {n_rows:g}, which is one row's worth or less. Weights are "
            "frequencies: scale them to sum to the number of rows."
        )
    if prior == "flat":
        return problem, fit_flat(problem, labels, intercept)
    fits = zip(problem.targets, _learn(problem, settings, limits), strict=True)
    return problem, [_condition(problem, settings, target, *fit) for target, fit in fits]
