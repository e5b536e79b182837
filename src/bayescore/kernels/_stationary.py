"""Kernels of the form variance * g(r), with r a scaled distance."""

from dataclasses import replace
from functools import lru_cache
from numbers import Real
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import check_choice
from bayescore._native import stationary
from bayescore.kernels._base import Shortcut
from bayescore.kernels._single import Bounds, Columns, Fixed, SingleKernel
from bayescore.kernels._slot import Slot
from bayescore.kernels._start import Start

_NONE = np.empty(0)
# Within this many length scales of their centre, points' squares are of the size of the gaps
# that matter, so expanding (a - b)² costs no more digits than summing the weights does.
_NEAR = 2.0


class _Stationary(SingleKernel):
    _hyperparameters: ClassVar[tuple[str, ...]] = ("length_scale", "variance")
    _per_column: ClassVar[tuple[str, ...]] = ("length_scale",)
    _roles: ClassVar[dict[str, str]] = {"length_scale": "length"}

    def __init__(
        self,
        length_scale: ArrayLike | None = None,
        variance: float | None = None,
        *,
        ard: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.length_scale = length_scale
        self.variance = variance
        self.ard = ard
        self.columns = columns
        self.fixed = fixed
        self.bounds = bounds
        self._check()

    def _check(self) -> None:
        super()._check()
        check_choice("ard", self.ard, (True, False))

    def _profile(self) -> tuple[str, Vector]:
        """The native name of g, and its shape parameters."""
        return "rbf", _NONE

    def _periods(self, n_columns: int) -> Vector:
        return _NONE

    def _spreads(self, start: Start, columns: Indices) -> Vector:
        return start.lengths(columns)

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        # These lengths put two typical rows at r² = 2, however many columns there are.
        spreads = self._spreads(start, columns)
        if self._is_per_column("length_scale"):
            lengths = spreads * np.sqrt(np.count_nonzero(spreads))
        else:
            lengths = np.array([np.linalg.norm(spreads)])
        return {
            "length_scale": np.where(lengths > 0, lengths, 1.0) * start.stretch,
            "variance": np.array([start.variance]),
        }

    def _native(self, n_columns: int) -> stationary.Stationary:
        profile, shape = self._profile()
        (variance,) = self._by_column("variance", 1)
        inverse_length = 1 / self._by_column("length_scale", n_columns)
        periods = self._periods(n_columns)
        return stationary.Stationary(profile, variance, inverse_length, periods, shape)

    def _fill_chosen(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        self._native(a.shape[1]).fill(a, b, out)

    def _contract_chosen(
        self, a: Matrix, b: Matrix, weights: Matrix
    ) -> tuple[dict[str, Vector], Matrix]:
        return self._native(a.shape[1]).contract(a, b, weights)

    def _diagonal(self, a: Matrix) -> Vector:
        return self._by_column("variance", len(a))

    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        gradients = {name: np.zeros(size) for name, size in self._sizes().items()}
        return self._flattened(gradients | {"variance": weights * self._diagonal(a)})


class RBF(_Stationary):
    """k(a, b) = variance * exp(-r² / 2), where r² = Σ ((a_d - b_d) / length_scale_d)².

    Parameters
    ----------
    length_scale : float or array of one a column, optional
        In the units of the inputs. None, here and for any hyperparameter, starts from the data.
    variance : float, optional
        The prior variance, in the squared units of the target.
    ard : bool
        Whether a length scale left as None is one a column. A number given is shared.
    columns : int, str or a list of them, optional
        The inputs that the kernel sees, by position or by a data frame's names.
    fixed : str or list of str
        Hyperparameters that a fit leaves at their starting values.
    bounds : dict, optional
        ``{name: (low, high)}``, in the user's units. The default is relative to the data.
    """

    def _shortcut(self, a: Matrix, b: Matrix) -> Shortcut | None:
        """log k is quadratic, so its gradient needs only two moments of b."""
        own = self._chosen(a)
        lengths = self._by_column("length_scale", own.shape[1])
        with np.errstate(over="ignore", invalid="ignore"):
            middle = (own.min(axis=0) + own.max(axis=0)) / 2
            u, v = (own - middle) / lengths, (self._chosen(b) - middle) / lengths
        if not ((np.abs(u) <= _NEAR).all() and (np.abs(v) <= _NEAR).all()):
            return None

        def finish(moments: Matrix) -> tuple[Vector, Matrix]:
            total, first, second = np.split(moments, [1, 1 + len(lengths)], axis=1)
            pull = first - u * total
            by_name = {"variance": total, "length_scale": (second - u * (first + pull)).sum(axis=0)}
            return self._placed(a, by_name, pull / lengths)

        return Shortcut(np.column_stack([np.ones(len(v)), v, v**2]), finish)


@lru_cache(maxsize=32)
def _matern_mixture(nu: float) -> Vector:
    """Pairs (weight, rate), by rising rate, with g(r) = Σ weight * exp(-rate * r²).

    A Matérn kernel is the mean of exp(-r² / (2 s)) over s ~ Gamma(ν, rate ν). The trapezoid rule
    in t = log s is exact to rounding, needs only the vector exp, is positive definite by
    construction, and does not overflow at large ν as the Bessel form does.
    """
    step = 1 / np.sqrt(18 + 2.2 * nu)
    reach = np.sqrt(84 / nu)
    t = np.arange(min(reach, np.log(4 + 84 / nu)), -reach - 42 / nu, -step)
    weights = np.exp(nu * (t - np.expm1(t)))
    # At tiny ν the tail runs past what float64 holds; those terms matter only where r = 0.
    kept = (weights > 1e-19) & (t > -460)
    return np.column_stack([weights[kept] / weights.sum(), 0.5 * np.exp(-t[kept])]).ravel()


class Matern(_Stationary):
    """k(a, b) = variance * 2^(1-ν) / Γ(ν) * x^ν K_ν(x), where x = √(2ν) r.

    r and the other parameters are as for :class:`RBF`.

    Parameters
    ----------
    nu : float
        The smoothness ν, at least 0.01; it is not learned. 0.5, 1.5, 2.5 and infinity (the RBF)
        have closed forms and are much faster than other values.
    """

    def __init__(
        self,
        length_scale: ArrayLike | None = None,
        variance: float | None = None,
        *,
        nu: float = 2.5,
        ard: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.nu = nu
        super().__init__(
            length_scale, variance, ard=ard, columns=columns, fixed=fixed, bounds=bounds
        )

    def _check(self) -> None:
        super()._check()
        if not (isinstance(self.nu, Real) and self.nu >= 0.01):
            raise ValueError(f"Matern's nu must be a number of at least 0.01; got {self.nu!r}.")

    def _profile(self) -> tuple[str, Vector]:
        if self.nu > 1e16:
            return "rbf", _NONE
        closed = {0.5: "matern12", 1.5: "matern32", 2.5: "matern52"}.get(self.nu)
        return (closed, _NONE) if closed else ("mixture", _matern_mixture(float(self.nu)))


class RationalQuadratic(_Stationary):
    """k(a, b) = variance * (1 + r² / (2 alpha))^(-alpha): RBFs of many length scales, mixed.

    r and the other parameters are as for :class:`RBF`.

    Parameters
    ----------
    alpha : float, optional
        The larger it is, the closer the kernel is to one RBF. None starts from 1.
    """

    _hyperparameters = ("length_scale", "variance", "alpha")

    def __init__(
        self,
        length_scale: ArrayLike | None = None,
        variance: float | None = None,
        *,
        alpha: float | None = None,
        ard: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.alpha = alpha
        super().__init__(
            length_scale, variance, ard=ard, columns=columns, fixed=fixed, bounds=bounds
        )

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        return super()._typical(start, columns) | {"alpha": np.ones(1)}

    def _profile(self) -> tuple[str, Vector]:
        return "rational", self._by_column("alpha", 1)


class Periodic(_Stationary):
    """k(a, b) = variance * exp(-2 Σ sin²(π (a_d - b_d) / period_d) / length_scale_d²).

    The sum over columns keeps the kernel positive definite in any dimension. The length scale
    has no units; the other parameters are as for :class:`RBF`.

    Parameters
    ----------
    period : float or array of one a column, optional
        In the units of the inputs. None starts from the highest peak of the targets'
        periodogram. The evidence has many optima in the period, so give it if you know it.
    """

    _hyperparameters = ("length_scale", "variance", "period")
    _per_column = ("length_scale", "period")
    _roles: ClassVar[dict[str, str]] = {"period": "period"}

    def __init__(
        self,
        length_scale: ArrayLike | None = None,
        variance: float | None = None,
        *,
        period: ArrayLike | None = None,
        ard: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.period = period
        super().__init__(
            length_scale, variance, ard=ard, columns=columns, fixed=fixed, bounds=bounds
        )

    def _periods(self, n_columns: int) -> Vector:
        return self._by_column("period", n_columns)

    def _spreads(self, start: Start, columns: Indices) -> Vector:
        return np.full(len(columns), 1 / start.stretch)

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        if self.period is not None:
            periods = np.array(self.period, dtype=np.float64, ndmin=1)
        else:
            periods = np.array([start.period(column) for column in columns])
            periods = periods if self.ard else np.median(periods, keepdims=True)
        return super()._typical(start, columns) | {"period": periods}

    def _resolve(self, start: Start) -> tuple[Self, list[Slot]]:
        kernel, (*others, period) = super()._resolve(start)
        spans = np.ptp(kernel._chosen(start.rows.X), axis=0)
        cycles = (spans if len(period.value) > 1 else spans.max()) / period.value
        # A longer step than a quarter cycle at the far end of the data could jump the optimum.
        return kernel, [*others, replace(period, unit=1 / np.maximum(4 * cycles, 1))]
