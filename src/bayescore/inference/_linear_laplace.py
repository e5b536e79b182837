"""Laplace's approximation for a linear model, with one pass over the rows for each Newton step.

It is the method of ``_laplace.py`` in the space of the weights, where a step needs only sums over
the rows. The pass that judges a trial point also gathers the derivatives for the step from it.
That suits rows that are dear to read. The other loop keeps every row's latent value, so that its
line search needs no product with a kernel matrix. The two must keep the same rules for stopping.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.inference._design import Design, Weights, latent_variances, scatter
from bayescore.inference._laplace import NEAR, conjugate_gradients
from bayescore.inference._latent import Targets
from bayescore.inference._linear_rows import LinearRows

_NOTHING_LEFT = 1e-20  # nats: a step that would gain less is not worth a pass
_OVERREACH = 1.1


class Sums(NamedTuple):
    """Of the weighted log likelihood at a point, less its constants."""

    value: float
    gain: float  # over another point, if one was given
    size: float  # the sum of the terms' sizes, which sets the rounding
    squares: float
    constant: float  # if it was asked for
    gradient: np.ndarray
    scatter: Matrix  # X'WX for the curvatures above zero, or for those of a bound
    negative: Matrix | float  # the same for the sizes of those below zero
    most: float  # how far any latent value is from that at the other point


def _merge(first: Sums, second: Sums) -> Sums:
    sums = (a + b for a, b in zip(first[:-1], second[:-1], strict=True))
    return Sums._make([*sums, np.maximum(first.most, second.most)])


def _curvature(point: np.ndarray, bounded: bool, X: Matrix, targets: Targets) -> np.ndarray:
    likelihood, y, _, offset = targets
    latent = offset + X @ point
    bound = likelihood.bounding_curvature(y, latent) if bounded else None
    own = likelihood.derivatives(y, latent)[1] if bound is None else bound
    return np.maximum(targets.weighted(own), 0)


def _sums(
    X: Matrix,
    targets: Targets,
    *,
    point: np.ndarray,
    bounded: bool,
    step: np.ndarray | None = None,
    compares: bool = False,
    constants: bool = False,
) -> Sums:
    """``step`` led to the point. If it ``compares``, the gain is taken row by row."""
    likelihood, y, weights, offset = targets
    latent, gain, most = offset + X @ point, 0.0, 0.0
    terms = weights * likelihood.log_factor(y, latent)
    if step is not None and (compares or likelihood.reach < np.inf):
        most = np.abs(change := X @ step).max()
        if compares:
            gain = (terms - weights * likelihood.log_factor(y, latent - change)).sum()
    slope, curvature = map(targets.weighted, likelihood.derivatives(y, latent))
    if bounded and (bound := likelihood.bounding_curvature(y, latent)) is not None:
        curvature = weights * bound
    negative: Matrix | float = 0.0
    if curvature.min() < 0:
        negative = scatter(X[curvature < 0], -curvature[curvature < 0])
        curvature = np.maximum(curvature, 0)
    return Sums(
        float(terms.sum()),
        float(gain),
        float(np.abs(terms).sum()),
        float(terms @ terms),
        float(weights @ likelihood.log_constant(y)) if constants else 0.0,
        X.T @ slope,
        scatter(X, curvature),
        negative,
        float(most),
    )


def _look(rows: LinearRows, point: np.ndarray, bounded: bool, **options: Any) -> Sums:
    return Sums._make(rows.total(partial(_sums, point=point, bounded=bounded, **options), _merge))


def _solve(gaussian: Weights, negative: Matrix | float, force: np.ndarray) -> np.ndarray:
    """The step under the true Hessian, which is the Gaussian's precision less ``negative``."""
    step = gaussian.solve(force)
    if isinstance(negative, float):
        return step
    moved = conjugate_gradients(
        lambda v: v - gaussian.solve(negative @ v), step, lambda a, b: float(a @ negative @ b)
    )
    return gaussian.solve(force + negative @ moved)


class Peak(NamedTuple):
    point: np.ndarray
    sums: Sums
    history: list[float]  # of the log posterior, less its constants
    converged: bool


def newton(
    rows: LinearRows,
    prior: Design,
    point: np.ndarray,
    sums: Sums | None = None,
    *,
    bounded: bool = False,
    reach: float = np.inf,
    tolerance: float = 1e-10,
    max_iter: int = 200,
) -> Peak:
    """Climb the log posterior until the gain left is under ``tolerance``. It never goes down.

    If ``bounded``, the first steps, and any ``sums`` at the start, use a bound's curvature.
    """
    sums = sums or _look(rows, point, bounded)
    history = [sums.value - prior.product(point, point, point) / 2]
    # Where classes separate, step after step is cut to the reach. How far the last one went for
    # its span tells where to cut the next, which saves the pass that would measure it.
    stretch = 0.0
    for _ in range(max_iter):
        gaussian = rows.gaussian(prior, sums.scatter, partial(_curvature, point, bounded))
        step = _solve(gaussian, sums.negative, sums.gradient - prior.precision * point)
        across, along = prior.product(point, step, step), prior.product(step, step, step)
        rise = np.vdot(sums.gradient, step) - across
        if not bounded and abs(rise) < _NOTHING_LEFT:
            return Peak(point, sums, history, True)
        # What a step gains cannot be told from rounding once it is this small.
        settled = not bounded and rise / 2 < max(tolerance, 1e-16 * np.sqrt(sums.squares))
        stays_bounded = bounded and rise > NEAR and len(history) + 1 < max_iter // 2
        compares = not settled and rise < 1e-9 * sums.size
        span = float(np.max(rows.extents @ np.abs(step)))
        length, within_reach = reach / max(stretch * span, reach) if stretch else 1.0, False
        for _ in range(2 if settled else 41):
            trial = point + length * step
            there = _look(rows, trial, stays_bounded, step=length * step, compares=compares)
            stretch = there.most / (length * span) if there.most > reach / 2 else 0.0
            if there.most > _OVERREACH * reach and not within_reach:
                length, within_reach = length * reach / there.most, True
                continue
            gain = there.gain if compares else there.value - sums.value
            gain -= length * (across + length / 2 * along)
            if gain > 1e-4 * length * rise or (settled and gain > -abs(rise) - 1e-13 * sums.size):
                point, sums, bounded = trial, there, stays_bounded
                history.append(history[-1] + max(float(gain), 0.0))
                break
            if settled:
                break
            length, within_reach = length / 2, True
        else:
            if not bounded:
                return Peak(point, sums, history, bool(rise < 1e-12 * sums.size + 1e-7))
            sums, bounded = _look(rows, point, False), False
        if settled:
            return Peak(point, sums, history, True)
    return Peak(point, _look(rows, point, False) if bounded else sums, history, False)


class Restart(NamedTuple):
    """What a fit at other hyperparameters can use. The sums hold while the noise is the same."""

    point: np.ndarray
    variance: float | None
    sums: Sums
    constant: float
    at_zero: float  # the value of the sums there


def _pulls(
    point: np.ndarray, factor: Matrix, noisy: bool, X: Matrix, targets: Targets
) -> tuple[np.ndarray, float, Vector | float]:
    """How the determinant pulls on the mode, and what the noise does directly and to the mode."""
    likelihood, y, weights, offset = targets
    latent, variances = offset + X @ point, latent_variances(X, factor)
    if variances.ndim == 1:
        variances *= likelihood.derivatives(y, latent)[1] > 0
    pull = X.T @ targets.weighted(likelihood.bend(y, latent, variances)) / -2
    if not noisy:
        return pull, 0.0, 0.0
    logs, slope, curvature = likelihood.variance_slopes(y, latent)
    return pull, float(weights @ (logs - variances * curvature / 2)), X.T @ (weights * slope)


@dataclass
class LinearLaplace:
    rows: LinearRows
    point: np.ndarray
    gaussian: Weights
    log_evidence: float
    history: list[float]
    converged: bool
    restart: Restart

    @cached_property
    def slopes(self) -> tuple[Vector, float]:
        """The evidence's derivatives in the logs of each prior variance, and of the noise."""
        noisy = self.restart.variance is not None
        pull, direct, force = self.rows.total(
            partial(_pulls, self.point, self.gaussian.factor, noisy)
        )
        shift = _solve(self.gaussian, self.restart.sums.negative, pull)
        return self.gaussian.slopes(self.point, shift), float(direct + np.sum(shift * force))

    def next_step(self) -> np.ndarray:
        pull = self.gaussian.design.precision * self.point
        return self.gaussian.solve(self.restart.sums.gradient - pull)


def linear_laplace(
    rows: LinearRows, prior: Design, start: Restart | np.ndarray | None = None
) -> LinearLaplace:
    """``start`` is the ``restart`` of a fit to the same rows, or a point. It is only a hint."""
    likelihood, zero = rows.likelihood, prior.zero()
    bounded = likelihood.bounding_curvature(np.empty(0), np.empty(0)) is not None
    sums: Sums | None
    if start is None:
        point, sums = zero, _look(rows, zero, bounded, constants=True)
        constant, at_zero = sums.constant, sums.value
    elif isinstance(start, Restart) and start.variance == likelihood.variance and not bounded:
        point, _, sums, constant, at_zero = start
    else:
        point = start.point if isinstance(start, Restart) else start
        sums = _look(rows, point, bounded, step=point, compares=True, constants=True)
        constant, at_zero = sums.constant, sums.value - sums.gain
    if start is not None and not sums.value - prior.product(point, point, point) / 2 > at_zero:
        point, sums = zero, None
    point, sums, history, converged = newton(
        rows, prior, point, sums, bounded=bounded, reach=likelihood.reach
    )
    gaussian = rows.gaussian(prior, sums.scatter, partial(_curvature, point, False))
    top = sums.value - prior.product(point, point, point) / 2
    value = top + constant - gaussian.log_determinant() / 2
    restart = Restart(point, likelihood.variance, sums, constant, at_zero)
    history = [each + constant for each in history]
    return LinearLaplace(rows, point, gaussian, value, history, converged, restart)
