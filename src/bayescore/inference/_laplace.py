"""Newton's method with a line search, and Laplace's approximation at the mode that it finds.

Where a likelihood is not log-concave, the Gaussian takes negative curvatures as zero. The true
Hessian can be as good as singular there, and a search over hyperparameters would seek that out.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayescore.inference._latent import Approximation, Conditional, Prior, Targets, spread

NEAR = 0.01  # nats left to gain, at which steps on a bound give way to Newton's


class Mode(NamedTuple):
    point: np.ndarray
    history: list[float]  # of the log posterior, less its constants
    converged: bool


def conjugate_gradients(
    apply: Callable[[np.ndarray], np.ndarray],
    residual: np.ndarray,
    product: Callable[[np.ndarray, np.ndarray], float] = np.dot,
) -> np.ndarray:
    """Solve apply(z) = residual. It stops early at a direction where ``apply`` is not positive."""
    z, direction, size = np.zeros_like(residual), residual, product(residual, residual)
    enough = 1e-20 * size
    for _ in range(200):
        if size <= max(enough, 0):
            break
        image = apply(direction)
        if (height := product(direction, image)) <= 1e-8 * abs(product(direction, direction)):
            break
        z, residual = z + size / height * direction, residual - size / height * image
        direction, size = residual + (new := product(residual, residual)) / size * direction, new
    return z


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


def newton(
    prior: Prior,
    targets: Targets,
    start: np.ndarray | None = None,
    *,
    tolerance: float = 1e-10,
    max_iter: int = 200,
) -> Mode:
    """Climb the log posterior until the gain left is under ``tolerance``. It never goes down."""
    likelihood, y, weights, offset = targets
    point = prior.zero() if start is None else start
    moved = prior.moved(point)
    terms = weights * likelihood.log_factor(y, offset + moved)
    history = [float(terms.sum() - prior.product(point, point, moved) / 2)]
    bounded = likelihood.bounding_curvature(y, offset + moved) is not None
    for _ in range(max_iter):
        slope, curvature = map(targets.weighted, likelihood.derivatives(y, offset + moved))
        if bounded and (bound := likelihood.bounding_curvature(y, offset + moved)) is not None:
            curvature = weights * bound
        gaussian = prior.given(np.maximum(curvature, 0))
        change = prior.moved(step := gaussian.step(point, slope))
        if curvature.min(initial=0) < 0:
            step = gaussian.step(point, slope + _restored(prior, gaussian, curvature, change))
            change = prior.moved(step)
        across, along = prior.product(point, step, change), prior.product(step, step, change)
        rise = np.vdot(slope, change) - across
        # What a step gains cannot be told from rounding once it is this small.
        settled = not bounded and rise / 2 < max(tolerance, 1e-16 * np.linalg.norm(terms))
        most = np.abs(change).max(initial=0)
        first = likelihood.reach / most if most > likelihood.reach else 1.0
        for length in [first] if settled else first * 0.5 ** np.arange(40):
            trial = weights * likelihood.log_factor(y, offset + (moved + length * change))
            with np.errstate(over="ignore"):
                gain = (trial - terms).sum() - length * (across + length / 2 * along)
            if gain > 1e-4 * length * rise or (
                settled and gain > -abs(rise) - 1e-13 * np.abs(terms).sum()
            ):
                point, moved, terms = point + length * step, moved + length * change, trial
                history.append(history[-1] + max(float(gain), 0.0))
                break
        else:
            if not bounded:
                return Mode(
                    point, history, bool(settled or rise < 1e-12 * np.abs(terms).sum() + 1e-7)
                )
        if settled:
            return Mode(point, history, True)
        bounded = bounded and rise > NEAR and len(history) < max_iter // 2
    return Mode(point, history, False)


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
