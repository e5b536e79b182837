"""The mode under any prior of the latent values, and Laplace's approximation there.

Where a likelihood is not log-concave, the Gaussian takes negative curvatures as zero. The true
Hessian can be as good as singular there, and a search over hyperparameters would seek that out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayescore.inference._latent import Approximation, Conditional, Prior, Targets, spread
from bayescore.inference._newton import HALVINGS, Line, climb, conjugate_gradients


class Mode(NamedTuple):
    point: np.ndarray
    history: list[float]  # of the log posterior, less its constants
    converged: bool


def _restored(
    prior: Prior, gaussian: Conditional, curvature: np.ndarray, moved: np.ndarray
) -> np.ndarray:
    """The extra force with which the clipped Gaussian moves as the true Hessian would.

    With N the part that was clipped, it solves (I - √N Σ √N) z = √N moved by conjugate gradients,
    and stops early at a direction in which the true Hessian is not positive.
    """
    roots = np.sqrt(np.maximum(-curvature, 0))
    return roots * conjugate_gradients(
        lambda z: z - roots * spread(prior, gaussian, roots * z), roots * moved
    )


@dataclass
class _Place:
    """It keeps every row's latent value, so a line search needs no product with the prior."""

    prior: Prior
    targets: Targets
    point: np.ndarray
    moved: np.ndarray

    def __post_init__(self) -> None:
        likelihood, y, weights, offset = self.targets
        self.latent = offset + self.moved
        self.terms = weights * likelihood.log_factor(y, self.latent)

    def line(self, bounded: bool) -> Line:
        prior, point, (likelihood, y, weights, _) = self.prior, self.point, self.targets
        slope, curvature = map(self.targets.weighted, likelihood.derivatives(y, self.latent))
        if bounded and (bound := likelihood.bounding_curvature(y, self.latent)) is not None:
            curvature = weights * bound
        gaussian = prior.given(np.maximum(curvature, 0))
        change = prior.moved(step := gaussian.step(point, slope))
        if curvature.min(initial=0) < 0:
            step = gaussian.step(point, slope + _restored(prior, gaussian, curvature, change))
            change = prior.moved(step)
        self._change = change
        across, along = prior.product(point, step, change), prior.product(step, step, change)
        sizes = float(np.abs(self.terms).sum()), float(np.linalg.norm(self.terms))
        return Line(step, np.vdot(slope, change) - across, across, along, *sizes)

    def trials(
        self, line: Line, settled: bool, bounded: bool
    ) -> Iterator[tuple[float, float, "_Place"]]:
        most, reach = np.abs(self._change).max(initial=0), self.targets.likelihood.reach
        for length in (reach / most if most > reach else 1.0) * 0.5 ** np.arange(HALVINGS):
            point, moved = self.point + length * line.step, self.moved + length * self._change
            there = _Place(self.prior, self.targets, point, moved)
            with np.errstate(over="ignore"):
                gain = (there.terms - self.terms).sum()
            yield length, gain, there


def newton(
    prior: Prior,
    targets: Targets,
    start: np.ndarray | None = None,
    *,
    tolerance: float = 1e-10,
    max_iter: int = 200,
) -> Mode:
    """Climb the log posterior until the gain left is under ``tolerance``."""
    point = prior.zero() if start is None else start
    place = _Place(prior, targets, point, prior.moved(point))
    height = float(place.terms.sum() - prior.product(point, point, place.moved) / 2)
    bounded = targets.likelihood.bounding_curvature(targets.y, place.latent) is not None
    place, history, converged = climb(
        place, height, bounded=bounded, tolerance=tolerance, max_iter=max_iter
    )
    return Mode(place.point, history, converged)


@dataclass
class Laplace(Approximation):
    @cached_property
    def _curvature(self) -> np.ndarray:
        likelihood, y, _, _ = self.targets
        return self.targets.weighted(likelihood.derivatives(y, self.latent)[1])

    @cached_property
    def _variances(self) -> np.ndarray:
        variances = self.gaussian.variances()
        return variances * (self._curvature > 0) if variances.ndim == 1 else variances

    @cached_property
    def _pull(self) -> np.ndarray:
        likelihood, y, _, _ = self.targets
        pull = -self.targets.weighted(likelihood.bend(y, self.latent, self._variances)) / 2
        if self._curvature.min() >= 0:
            return pull
        moved = spread(self.prior, self.gaussian, pull)
        return pull + _restored(self.prior, self.gaussian, self._curvature, moved)

    def pull(self) -> np.ndarray:
        """The determinant changes as the mode moves."""
        return self._pull

    def variance_slope(self) -> float:
        """The evidence's derivative in the log of the likelihood's noise variance."""
        likelihood, y, weights, _ = self.targets
        logs, slope, curvature = likelihood.variance_slopes(y, self.latent)
        moved = spread(self.prior, self.gaussian, self._pull)
        return float(weights @ (logs - self._variances * curvature / 2 + moved * slope))


def laplace(prior: Prior, targets: Targets, start: np.ndarray | None = None) -> Laplace:
    """``start`` is the ``restart`` of a fit at other hyperparameters. It is used if it helps."""
    likelihood, y, weights, offset = targets

    def height(point: np.ndarray) -> tuple[float, np.ndarray]:
        latent = offset + (moved := prior.moved(point))
        with np.errstate(over="ignore"):
            fit = weights @ likelihood.log_factor(y, latent)
        return float(fit - prior.product(point, point, moved) / 2), latent

    if start is not None and not height(start)[0] > height(prior.zero())[0]:
        start = None
    point, history, converged = newton(prior, targets, start)
    top, latent = height(point)
    gaussian = prior.given(np.maximum(targets.weighted(likelihood.derivatives(y, latent)[1]), 0))
    constant = float(weights @ likelihood.log_constant(y))
    value, history = (
        top + constant - gaussian.log_determinant() / 2,
        [h + constant for h in history],
    )
    return Laplace(prior, targets, point, latent, gaussian, value, history, converged, point)
