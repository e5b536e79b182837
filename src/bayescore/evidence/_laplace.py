"""Laplace's approximation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore.evidence._result import Evidence, require_proper
from bayescore.mcmc._adaptation import probe_scales
from bayescore.mcmc._density import Density, total
from bayescore.mcmc._names import Bounds, Names
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._starts import started
from bayescore.mcmc._target import LogDensity

_EPS = np.finfo(float).eps


class _Frame:
    """The log density at ``origin + u @ directions``, where it is about equally wide in each u."""

    def __init__(self, density: Density, origin: Vector, directions: Matrix) -> None:
        self.density, self.origin, self.directions = density, origin, directions
        self.height = self.values(np.zeros((1, len(origin))))[0]
        # The step for differences balances their rounding against the density's higher terms.
        offsets = np.abs(origin) @ np.abs(np.linalg.inv(directions))
        self.noise = _EPS * max(abs(self.height), offsets.max(), 100)
        self.step = min(2 * self.noise**0.25, 0.3)

    def values(self, moves: Matrix) -> Vector:
        with np.errstate(invalid="ignore"):
            values = total(self.density.evaluate(self.origin + moves @ self.directions, False))
        return np.where(np.isnan(values), -np.inf, values)

    def slope(self, move: Vector) -> Vector:
        if self.density.exact_gradient:
            return (
                self.directions
                @ self.density.differentiate(self.origin + move @ self.directions)[1]
            )
        steps = self.step * np.eye(len(move))
        up, down = self.values(np.vstack([move + steps, move - steps])).reshape(2, -1)
        with np.errstate(invalid="ignore"):
            return (up - down) / (2 * self.step)

    def curvature(self) -> Matrix:
        with np.errstate(invalid="ignore"):
            rows = np.array(
                [self.slope(-e) - self.slope(e) for e in self.step * np.eye(len(self.origin))]
            )
            return (rows + rows.T) / (4 * self.step)

    def climbed(self) -> Vector:
        """The top that BFGS finds."""

        def descent(move: Vector) -> tuple[float, Vector]:
            value = self.values(move[None])[0]
            slope = self.slope(move) if value > -np.inf else 0 * move
            # SciPy's line search backs off from a large value, but not from an infinite one.
            return min(self.height - value, 1e3 + abs(self.height)), -np.nan_to_num(
                slope, posinf=0, neginf=0
            )

        options = {"gtol": 1e-6, "ftol": 1e-14, "maxiter": 300, "maxls": 40}
        start = np.zeros(len(self.origin))
        move = minimize(descent, start, jac=True, method="L-BFGS-B", options=options).x
        return self.origin + move @ self.directions


def find_gaussian(posterior: Posterior, start: Vector) -> tuple[Vector, Matrix, float]:
    """The unconstrained mode, a root of the covariance there (as rows), and the height."""
    size, density = posterior.size, posterior.density()
    require_memory(12 * size**2, f"The Hessian of {size:,} values", "Use evidence.annealed.")
    frame = _Frame(density, start, np.diag(probe_scales(density, start)))
    for _ in range(40):
        before, frame = frame.height, _Frame(density, frame.climbed(), frame.directions)
        curvature = frame.curvature()
        if frame.height > before + 10 + size or not np.isfinite(curvature).all():
            if frame.height <= before:
                break
            frame = _Frame(density, frame.origin, np.diag(probe_scales(density, frame.origin)))
            continue
        values, vectors = np.linalg.eigh(curvature)
        sizes = np.clip(np.abs(values), 1e-6, None)
        directions = (vectors / np.sqrt(sizes)).T @ frame.directions
        gain = ((frame.slope(np.zeros(size)) @ vectors) ** 2 / sizes).sum() / 2
        # Differences are accurate only once the frame fits the curvature that they measure.
        if values.min() > 0.5 and values.max() < 2 and gain < 1e-8 + 100 * frame.noise:
            # A Gaussian drops by a half over one sd. A kink or a flat top is nothing like it.
            drops = frame.height - frame.values(np.vstack([np.eye(size), -np.eye(size)])).reshape(
                2, -1
            )
            if drops.max(axis=0).min() < 0.1 or drops.min(axis=0).max() > 20:
                break
            up, down = frame.values(np.kron([[1], [-1]], frame.step * np.eye(size))).reshape(2, -1)
            bends = (2 * frame.height - up - down) / frame.step**2
            errors = np.abs([bends / np.diag(curvature) - 1, (up - down) / frame.step / 2])
            if density.exact_gradient and not errors.max() < 0.02 + frame.step:
                raise ValueError("The gradient does not match the log density at its peak.")
            return frame.origin, directions, float(frame.height)
        if (
            np.abs(directions).max() > 1e100
            or np.linalg.cond(directions / np.abs(directions).max(axis=0)) > 1e13
        ):
            break
        frame = _Frame(density, frame.origin, directions)
    where = posterior.constrained(frame.origin[None])[0].tolist()
    raise ValueError(
        f"No smooth peak was found; the search ended at {where!r:.300}. The density may be "
        "improper, flat in some direction, or highest at a kink or an edge (give bounds=). "
        "Check any gradient, or try another x0. evidence.bridge needs no peak."
    )


def laplace(
    log_density: LogDensity,
    x0: ArrayLike | None = None,
    *,
    gradient: Any = None,
    bounds: Bounds = None,
    names: Names = None,
    vectorized: bool = False,
) -> Evidence:
    """Return log p(mode) + log|2π covariance| / 2, for the Gaussian that fits the peak above x0.

    The parameters are those of :func:`bayescore.mcmc.nuts`. The Hessian comes from differences:
    4 size² evaluations, or 2 size of a gradient.
    """
    require_proper(log_density)
    form = {"gradient": gradient, "bounds": bounds, "names": names, "vectorized": vectorized}
    posterior, (start,) = started(log_density, x0, 1, np.random.default_rng(0), **form)
    top, root, height = find_gaussian(posterior, start)
    volume = np.linalg.slogdet(root).logabsdet + posterior.size / 2 * np.log(2 * np.pi)
    mode, (low, high) = posterior.constrained(top[None])[0], posterior.limits
    below, above = np.isfinite(posterior.limits)
    slopes = np.where(below, mode - low, 1.0) * np.where(above, high - mode, 1.0)
    slopes /= np.where(below & above, high - low, np.where(above, -1.0, 1.0))
    covariance = (root * slopes).T @ (root * slopes)
    return Evidence(float(height + volume), None, "Laplace", mode, covariance)
