"""The extended Kalman filter and smoother, on roots U of the covariances ``U.T @ U``.

Each step's matrices depend on the step before, through the user's functions, so the loop is here
and not in the native passes.
"""

import math
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dgeqrf, dtrtrs

from bayescore._core.arrays import Matrix, MaybeArray, Vector
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore.statespace._functions import (
    Function,
    Noise,
    Series,
    as_mean,
    as_series,
    check_function,
)
from bayescore.statespace._kalman import GaussianStates

_EPS = np.finfo(float).eps


def _triangle(rows: Matrix) -> Matrix:
    # With the largest rows first, a vague prior does not round away a precise sensor.
    order = np.argsort(-np.abs(rows).max(axis=1), kind="stable")
    return np.triu(dgeqrf(rows[order])[0][: rows.shape[1]])


def _joint(root: Matrix, jacobian: Matrix, noise: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """For x = J z + noise: the root of x, z's regression on whitened x, and z's root given x."""
    m, d = jacobian.shape
    rows = np.zeros((d + len(noise), m + d))
    rows[:d, :m], rows[:d, m:], rows[d:, :m] = root @ jacobian.T, root, noise
    joint = _triangle(rows)
    return joint[:m, :m], joint[:m, m:], joint[m:, m:]


def _step_share(values: Vector, units: Vector) -> float:
    """Of a unit. It balances curvature against rounding, which grows with distance from zero."""
    distance = np.max(np.abs(values[units > 0]) / units[units > 0], initial=1.0)
    return min(float(_EPS * distance) ** (1 / 3), 0.1)


class _Run:
    def __init__(self, options: "ExtendedKalmanFilter") -> None:
        self.options, self.mean = options, as_mean(options.initial_mean)
        for name in ("transition", "observation"):
            check_function(name, getattr(options, name))
            if (jacobian := getattr(options, f"{name}_jacobian")) is not None:
                check_function(f"{name}_jacobian", jacobian)
        self.initial = Noise("initial_covariance", options.initial_covariance, len(self.mean))
        self.noise = Noise("transition_covariance", options.transition_covariance, len(self.mean))
        self.error = Noise("observation_covariance", options.observation_covariance)
        self.log_likelihood = 0.0

    def _linearised(
        self, name: str, size: int, mean: Vector, root: Matrix, series: Series, row: int
    ) -> tuple[Vector, Matrix]:
        function, d = getattr(self.options, name), len(mean)
        if (given := getattr(self.options, f"{name}_jacobian")) is not None:
            value = series.call(name, function, row, (1, size), mean[None].copy())[0].copy()
            return value, series.call(f"{name}_jacobian", given, row, (size, d), mean.copy())
        # A state's scale is its spread, unless a vague prior makes that far more than its size.
        std = np.linalg.norm(root, axis=0)
        scales = np.minimum(std, np.max([np.abs(mean), self.noise.std, 1e-4 * std], axis=0))
        noise = self.error if name == "observation" else self.noise

        def differences(share: float) -> tuple[Vector, Matrix]:
            steps = np.diag(np.maximum(scales * share, _EPS * np.abs(mean)) * (std > 0))
            points = np.vstack([mean + steps, mean - steps, mean])
            widths = np.diag(points[:d] - points[d:-1])
            values = series.call(name, function, row, (2 * d + 1, size), points)
            slopes = (values[:d] - values[d:-1]).T / np.where(widths > 0, widths, 1)
            return values[-1].copy(), slopes

        share = _step_share(mean, scales)
        value, slopes = differences(share)
        # The values may be far from zero though the state is not.
        needed = _step_share(value, noise.std + np.abs(slopes) @ scales)
        return differences(needed) if needed > 5 * share else (value, slopes)

    def _updated(
        self, mean: Vector, root: Matrix, series: Series, row: int
    ) -> tuple[Vector, Matrix]:
        seen = ~np.isnan(series.values[row])
        expected, jacobian = self._linearised("observation", len(seen), mean, root, series, row)
        spread, gain, root = _joint(root, jacobian[seen], self.error.root[:, seen])
        pivots = np.abs(np.diag(spread))
        if not self.error.definite and (pivots <= 1e-14 * np.abs(spread).max(axis=0)).any():
            raise ValueError(
                f"The model leaves no variance in {series.where(row)} of X, so it has no density. "
                "Make observation_covariance positive definite."
            )
        white = dtrtrs(spread, (series.values[row] - expected)[seen], trans=1)[0]
        constant = np.log(pivots).sum() + len(white) * math.log(2 * math.pi) / 2
        if not np.abs(white).max() < 1e150:
            raise ValueError(
                f"The likelihood overflows at {series.where(row)} of X, which is "
                f"{series.values[row]} where {expected} was expected. Make it NaN if it is wrong."
            )
        self.log_likelihood -= float(constant + white @ white / 2)
        return mean + white @ gain, root

    def forward(
        self, series: Series, progress: Progress
    ) -> Iterator[tuple[int, Vector, Matrix, tuple | None]]:
        """Each row's mean and root, and the joint that links it to the state before."""
        self.error.match(series)
        for rows in series.sequences:
            mean, root, link = self.mean, self.initial.root, None
            for row in rows:
                if row > rows.start:
                    mean, slope = self._linearised("transition", len(mean), mean, root, series, row)
                    link = mean, *_joint(root, slope, self.noise.root)
                    root = link[1]
                if not series.blank[row]:
                    mean, root = self._updated(mean, root, series, row)
                if not np.abs(root).max() < 1e150:
                    raise ValueError(
                        f"The covariance overflows at {series.where(row)}: the filter has "
                        "diverged. Check the transition, or use ParticleFilter."
                    )
                progress.advance(1)
                yield row, mean, root, link

    def estimates(self, series: Series, *, smooth: bool) -> GaussianStates:
        n, d = len(series.values), len(self.mean)
        floats = (2 * d + 1) * d + smooth * (4 * d * d + 100)
        require_memory(n * floats, f"A result for {n:,} rows", "Split X.")
        means, roots, links = np.empty((n, d)), np.empty((n, d, d)), {}
        with Progress(self.options.verbose, n) as progress:
            for row, mean, root, link in self.forward(series, progress):
                means[row], roots[row] = mean, root
                if smooth and link:
                    links[row] = link
        for row, (expected, spread, cross, rest) in reversed(links.items()):
            # The prediction may be singular, and what it does not explain stays with the rest.
            scales = np.abs(spread).max(axis=0)
            scales[scales == 0] = 1
            gain = np.linalg.lstsq(spread / scales, cross, rcond=1e-14)[0] / scales[:, None]
            means[row - 1] += (means[row] - expected) @ gain
            roots[row - 1] = _triangle(np.vstack([rest, cross - spread @ gain, roots[row] @ gain]))
        return GaussianStates(means, roots.mT @ roots, self.log_likelihood)


@dataclass(eq=False)
class ExtendedKalmanFilter:
    """``z[t] = f(z[t-1]) + N(0, Q)`` and ``X[t] = h(z[t]) + N(0, R)``, linearised at each step.

    If a method is given ``covariates``, every function gets their row as a last argument.

    Parameters
    ----------
    transition, observation : callable
        f and h. Each takes ``states``, of shape (n, n_states), and gives a row for each.
    transition_covariance, observation_covariance : array
        Q and R, or their diagonals.
    initial_mean, initial_covariance : array
        Of the state at the first row.
    transition_jacobian, observation_jacobian : callable, optional
        Each takes one state, and gives a matrix with a column for each of its entries. The default
        is central differences, with steps in proportion to the state's spread.
    verbose : bool
        Show a progress bar.
    """

    transition: Function
    observation: Function
    _: KW_ONLY
    transition_covariance: ArrayLike
    observation_covariance: ArrayLike
    initial_mean: ArrayLike
    initial_covariance: ArrayLike
    transition_jacobian: Function | None = None
    observation_jacobian: Function | None = None
    verbose: bool = False

    def __post_init__(self) -> None:
        _Run(self)

    def filter(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> GaussianStates:
        """Return each state's moments given the rows up to it. NaN is a missing cell.

        ``lengths`` are those of the sequences stacked in X. Row t of ``covariates`` acts on the
        move into step t, and on ``X[t]``.
        """
        return _Run(self).estimates(as_series(X, lengths, covariates), smooth=False)

    def smooth(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> GaussianStates:
        """Return each state's moments given its whole sequence."""
        return _Run(self).estimates(as_series(X, lengths, covariates), smooth=True)

    def log_likelihood(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> float:
        """Return log p(X) under the linearised model."""
        run, series = _Run(self), as_series(X, lengths, covariates)
        with Progress(self.verbose, len(series.values)) as progress:
            for _ in run.forward(series, progress):
                pass
        return run.log_likelihood
