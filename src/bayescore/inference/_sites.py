"""Expectation propagation, and Jaakkola and Jordan's bound, for two classes.

Both put a site exp(shift u - precision u² / 2) in the place of each row's likelihood, and revise
all the sites at once, so that a round is one factorization.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import log_expit

from bayescore._core.arrays import Matrix, Vector
from bayescore.inference._latent import Approximation, Prior, Targets, spread
from bayescore.likelihoods._binary import Binary

#: From the sites and the marginals, better sites and each row's share of the evidence.
Rule = Callable[[Targets, Matrix, Vector, Vector], tuple[Matrix, Vector]]
_LEAST_GAIN = 1e-3  # the squared move of the mean, in posterior sds
_MEMORY = 6  # of Anderson's extrapolation
_EP_ROUNDS, _BOUND_ROUNDS = 300, 1000  # at most


def matched_sites(
    likelihood: Binary, y: Vector, mean: Vector, variance: Vector, power: Vector | None = None
) -> tuple[Matrix, Vector]:
    """The (precisions, shifts) that give these cavities the tilted moments, and the log masses.

    Each row's likelihood is raised to its ``power``, which is at most 1.
    """
    logs, slope, curvature = likelihood.tilted(y, mean, variance)
    if power is not None and (part := power < 1).any():
        logs[part], slope[part], curvature[part] = likelihood.tilted_power(
            y[part], mean[part], variance[part], power[part]
        )
    share = np.maximum(1 - curvature * variance, 1e-12)
    return np.array([curvature, slope + curvature * mean]) / share, logs


def _binary(targets: Targets) -> Binary:
    if not isinstance(targets.likelihood, Binary):
        raise TypeError("EP takes the likelihoods of two classes.")
    return targets.likelihood


def _propagated(
    targets: Targets, sites: Matrix, mean: Vector, variance: Vector
) -> tuple[Matrix, Vector]:
    # A cavity lacks one copy of the row, or all that there is of it.
    precision, shift = sites * (power := np.minimum(targets.weights, 1))
    left = np.maximum(1 - variance * precision, 1e-12)
    mean, variance = (mean - variance * shift) / left, variance / left
    new, logs = matched_sites(_binary(targets), targets.y, mean, variance, power)
    top = shift**2 * variance + 2 * shift * mean - precision * mean**2
    logs += (np.log1p(precision * variance) - top / (1 + precision * variance)) / 2
    return new / power, logs / power


def _refined(fit: Approximation, variance: Vector, new: Matrix, n_steps: int) -> Matrix:
    """Sites whose means agree with each other too, if the cavities' variances stay as they are.

    Those means are the mode of a concave function. Newton's steps towards it can all use the
    factorization in hand, and then only the variances, which move little, need more rounds.
    """
    (_, y, weights, _), point, mean = fit.targets, fit.point, fit.latent
    power = np.minimum(weights, 1)
    cavity = variance / np.maximum(1 - variance * power * fit.restart[0], 1e-12)

    def force(sites: Matrix, mean: Vector) -> Vector:
        return weights * (sites[1] - sites[0] * mean)

    step = fit.gaussian.step(point, force(new, mean))
    change, length, enough = fit.prior.moved(step), 1.0, None
    for _ in range(n_steps):
        size = (force(new, mean) - point) @ change
        if size <= (enough := enough or 1e-4 * size):
            break
        there, moved = point + length * step, mean + length * change
        outside = moved - cavity * there * power / weights
        sites = matched_sites(_binary(fit.targets), y, outside, cavity, power)[0] / power
        onward = fit.gaussian.step(there, force(sites, moved))
        if (force(sites, moved) - there) @ (further := fit.prior.moved(onward)) < size:
            point, mean, new, step, change = there, moved, sites, onward, further
        else:
            length /= 2
    return new


def _bounded(
    targets: Targets, sites: Matrix, mean: Vector, variance: Vector
) -> tuple[Matrix, Vector]:
    touch = np.maximum(np.sqrt(mean**2 + variance), 1e-8)
    precision = np.tanh(touch / 2) / (2 * touch)
    # The bound at its best touching point, less the present site, under the present Gaussian.
    site = sites[1] * mean - sites[0] * touch**2 / 2
    logs = log_expit(touch) - touch / 2 + (targets.y - 0.5) * mean - site
    return np.array([precision, targets.y - 0.5]), logs


def _effect(mean: Vector, variance: Vector, weights: Vector, change: Matrix) -> Vector:
    """What a change of sites does to their own rows' variances and means, in those rows' units."""
    shifts = (change[1] - mean * change[0]) * np.sqrt(variance)
    return (np.array([change[0] * variance, shifts]) * np.sqrt(weights)).ravel()


def _settled(
    rule: Rule,
    prior: Prior,
    targets: Targets,
    sites: Matrix,
    tolerance: float,
    max_iter: int,
    refinements: int = 0,
) -> Approximation:
    weights, history = targets.weights, []
    past: list[tuple[Matrix, Matrix]] = []
    damping, best = 1.0 if refinements else 0.8, np.inf
    while True:
        precision, shift = sites * weights
        gaussian = prior.given(precision)
        point = gaussian.step(prior.zero(), shift - precision * targets.offset)
        mean, variance = targets.offset + (moved := prior.moved(point)), gaussian.variances()
        new, logs = rule(targets, sites, mean, variance)
        value = weights @ logs + (shift - precision * mean / 2) @ mean
        history.append(
            float(value - (prior.product(point, point, moved) + gaussian.log_determinant()) / 2)
        )
        change, effect = new - sites, partial(_effect, mean, variance, weights)
        size = float(np.linalg.norm(effect(change)))
        if not np.isfinite(size):
            raise np.linalg.LinAlgError("The sites are not finite.")
        if done := bool(size < tolerance):
            # Many small changes, as of a heavy row's copies, can still add up to a large move.
            force = weights * (change[1] - change[0] * mean)
            done = bool(force @ spread(prior, gaussian, force) < _LEAST_GAIN)
        fit = Approximation(
            prior, targets, point, mean, gaussian, history[-1], history, done, sites
        )
        if fit.converged or len(history) >= max_iter:
            return fit
        if refinements:
            change = _refined(fit, variance, new, refinements) - sites
        del fit, gaussian  # before the next one is allocated
        if size > 3 * best:
            past, damping, best = [], max(damping / 2, 0.05), size
        best, past = min(best, size), [*past[-_MEMORY:], (sites, change)]
        sites = sites + damping * change
        if len(past) > 1 and size < 1:
            columns = np.array([effect(change - old) for _, old in past[:-1]]).T
            mixture = np.linalg.lstsq(columns, effect(change), 1e-8)[0]
            trial = sites - sum(
                c * (sites - x - damping * d) for c, (x, d) in zip(mixture, past, strict=False)
            )
            sites = np.where(trial[0] >= 0, trial, sites)


def first_sites(targets: Targets, start: Matrix | None) -> Matrix:
    if start is not None:
        return start
    # Sites fitted to a vague prior would all overshoot together. These say that u is about ±2.
    return np.array([np.full(len(targets.y), 0.25), targets.y - 0.5])


def expectation_propagation(
    prior: Prior,
    targets: Targets,
    start: Matrix | None = None,
    *,
    tolerance: float = 1e-6,
    refinements: int = 0,
) -> Approximation:
    """``start`` and the result's ``restart`` are the sites' precisions and shifts, as two rows.

    ``refinements`` are the most steps on the means between rounds. They pay where a step costs
    much less than a factorization.
    """
    sites = first_sites(targets, start)
    return _settled(_propagated, prior, targets, sites, tolerance, _EP_ROUNDS, refinements)


def variational_bound(
    prior: Prior,
    targets: Targets,
    start: Matrix | None = None,
    *,
    tolerance: float = 1e-6,
) -> Approximation:
    """The best lower bound on the evidence from parabolas under each log logistic."""
    return _settled(_bounded, prior, targets, first_sites(targets, start), tolerance, _BOUND_ROUNDS)
