"""Laplace's approximation for a linear model, with one pass over the rows for each Newton step.

It is the method of ``_laplace.py`` in the space of the weights, where a step needs only sums over
the rows. The pass that judges a trial point also gathers the derivatives for the step from it.
That suits rows that are dear to read.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.inference._design import Design, Weights, latent_variances, scatter
from bayescore.inference._latent import Targets
from bayescore.inference._linear_rows import LinearRows
from bayescore.inference._newton import HALVINGS, Line, climb, conjugate_gradients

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


@dataclass
class _Place:
    """If ``bounded``, the sums have a bound's curvature.

    Where classes separate, step after step is cut to the reach. ``stretch``, how far the last one
    went for its span, tells where to cut the next, which saves the pass that would measure it.
    """

    rows: LinearRows
    prior: Design
    reach: float
    point: np.ndarray
    sums: Sums
    bounded: bool
    stretch: float = 0.0

    def sums_for(self, bounded: bool) -> Sums:
        if bounded != self.bounded:
            self.sums, self.bounded = _look(self.rows, self.point, bounded), bounded
        return self.sums

    def line(self, bounded: bool) -> Line:
        prior, point, sums = self.prior, self.point, self.sums_for(bounded)
        gaussian = self.rows.gaussian(prior, sums.scatter, partial(_curvature, point, bounded))
        step = _solve(gaussian, sums.negative, sums.gradient - prior.precision * point)
        across, along = prior.product(point, step, step), prior.product(step, step, step)
        rise = np.vdot(sums.gradient, step) - across
        return Line(step, rise, across, along, sums.size, np.sqrt(sums.squares))

    def trials(
        self, line: Line, settled: bool, bounded: bool
    ) -> Iterator[tuple[float, float, "_Place"]]:
        if settled and abs(line.rise) < _NOTHING_LEFT:
            return
        reach, compares = self.reach, not settled and line.rise < 1e-9 * line.size
        span = float(np.max(self.rows.extents @ np.abs(line.step)))
        length = reach / max(self.stretch * span, reach) if self.stretch else 1.0
        for attempt in range(HALVINGS + 1):
            point = self.point + (step := length * line.step)
            sums = _look(self.rows, point, bounded, step=step, compares=compares)
            if attempt == 0 and sums.most > _OVERREACH * reach:
                length = length * reach / sums.most
                continue
            stretch = sums.most / (length * span) if sums.most > reach / 2 else 0.0
            there = replace(self, point=point, sums=sums, bounded=bounded, stretch=stretch)
            yield length, sums.gain if compares else sums.value - self.sums.value, there
            length /= 2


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
    """Climb the log posterior until the gain left is under ``tolerance``.

    If ``bounded``, the first steps, and any ``sums`` at the start, use a bound's curvature.
    """
    place = _Place(rows, prior, reach, point, sums or _look(rows, point, bounded), bounded)
    height = place.sums.value - prior.product(point, point, point) / 2
    place, history, converged = climb(
        place, height, bounded=bounded, tolerance=tolerance, max_iter=max_iter
    )
    return Peak(place.point, place.sums_for(False), history, converged)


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
