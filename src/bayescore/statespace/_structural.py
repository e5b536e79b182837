"""Level, trend, seasons and regression for one series."""

import math
import warnings
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, MaybeArray, Vector
from bayescore._core.estimator import Estimator, all_or_nothing, warn_unless_converged
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.scale import centre, spread
from bayescore._core.validation import as_floats, check_choice, check_count, check_number
from bayescore._core.workers import Workers, workers
from bayescore.distributions import NormalPredictive
from bayescore.statespace._components import FLOOR, Filtered, Layout
from bayescore.statespace._kalman import Passes
from bayescore.statespace._rows import (
    Data,
    check_covariates,
    check_data,
    forget_names,
    keep_names,
    refuse_target,
)
from bayescore.statespace._variances import Search

_MOST_HARMONICS = 12


@dataclass(frozen=True, eq=False)
class Components:
    """The posterior of each part of a series, one distribution a row. An absent part is None.

    ``seasonal`` has one for each period. ``signal`` is the sum of all but the slope.
    """

    level: NormalPredictive
    slope: NormalPredictive | None
    seasonal: tuple[NormalPredictive, ...]
    regression: NormalPredictive | None
    signal: NormalPredictive = field(repr=False)


def _each(name: str, values: Any, n_periods: int) -> list[Any]:
    listed = [values] * n_periods if np.ndim(np.array(values, object)) == 0 else list(values)
    if len(listed) != n_periods:
        raise ValueError(f"{name} must be one value, or one for each of periods; got {values!r}.")
    return listed


@dataclass(eq=False, repr=False)
class StructuralSSM(Estimator):
    """``X[t] = level[t] + Σ seasonal[t] + covariates[t] @ coef + noise``, with parts that drift.

    The first state and the coefficients have a flat prior, and are integrated out.

    Parameters
    ----------
    trend : "level" or "linear"
        The level is a random walk. With "linear" it also moves by a slope, which is another.
    periods : float or list of float
        The length of each season in rows, from 2 up. It need not be whole.
    n_harmonics : int or list of int, optional
        For each period, up to half of it. The default is all of them, but at most 12.
    noise_variance, level_variance, slope_variance : float, optional
        None is learned by maximum likelihood, and a number is kept.
    seasonal_variance : float or list, optional
        The same for each period: what a step adds to each of its harmonics.
    max_iter : int
    tol : float
        Stop when less than this is to be gained, in nats over all the data.
    n_jobs : int, optional
        Threads, which share out whole sequences. The results do not depend on it.
    verbose : bool

    Attributes
    ----------
    noise_variance_, level_variance_, slope_variance_ : float
    seasonal_variance_ : array of shape (n_periods,)
    standard_errors_ : dict
        Of those four and of ``coef``, by name. For a variance that is learned to be zero, it is
        the value that would lower the log likelihood by ½.
    coef_, coef_covariance_ : array
    periods_, n_harmonics_ : array of shape (n_periods,)
    log_evidence_, evidence_kind_
        "BIC" for the variances. The rest is integrated exactly, under a prior as wide as the data.
    history_, n_iter_, converged_
    """

    _READ_AFTER_FIT = (
        "trend",
        "periods",
        "n_harmonics",
        "noise_variance",
        "level_variance",
        "slope_variance",
        "seasonal_variance",
    )
    trend: str = "level"
    _: KW_ONLY
    periods: ArrayLike = ()
    n_harmonics: Any = None
    noise_variance: float | None = None
    level_variance: float | None = None
    slope_variance: float | None = None
    seasonal_variance: Any = None
    max_iter: int = 200
    tol: float = 1e-6
    n_jobs: int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _plan(self) -> Vector:
        """Settle the structure, and return the variances that are given, with NaN for the rest."""
        check_choice("trend", self.trend, ("level", "linear"))
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)
        self._slope = self.trend == "linear"
        self.periods_ = periods = as_floats("periods", self.periods).flatten()
        if not (np.isfinite(periods) & (periods >= 2)).all():
            raise ValueError(f"periods must be lengths of 2 rows or more; got {self.periods!r}.")
        wanted = _each("n_harmonics", self.n_harmonics, len(periods))
        self.n_harmonics_ = np.minimum(periods // 2, _MOST_HARMONICS).astype(np.int64)
        for k, count in enumerate(wanted):
            if count is not None:
                if check_count("n_harmonics", count) > periods[k] / 2:
                    raise ValueError(
                        f"n_harmonics must be at most half the period {periods[k]:g}; got {count}."
                    )
                self.n_harmonics_[k] = count
        if self.slope_variance is not None and not self._slope:
            raise ValueError("slope_variance is set, but there is no slope. Use trend='linear'.")
        if not len(periods) and (self.n_harmonics, self.seasonal_variance) != (None, None):
            raise ValueError("n_harmonics and seasonal_variance are for seasons. Give periods.")
        names = ["noise_variance", "level_variance", "slope_variance"][: 2 + self._slope]
        given = [(name, getattr(self, name)) for name in names]
        name = "seasonal_variance"
        given += [(name, value) for value in _each(name, self.seasonal_variance, len(periods))]
        values = np.array(
            [np.nan if v is None else check_number(k, v, zero=True) for k, v in given]
        )
        if not values.any():
            raise ValueError("Every variance is 0, so X has no density. Leave one as None.")
        return values

    def _layout(self) -> Layout:
        return Layout(self._slope, self.periods_.tolist(), self.n_harmonics_.tolist())

    def _table(
        self, X: ArrayLike, lengths: MaybeArray, covariates: MaybeArray
    ) -> tuple[Matrix, list[int]]:
        """The covariates and then the series, and where each later sequence starts."""
        count = len(self.coef_) if hasattr(self, "coef_") else None
        data = check_data(self, X, lengths, covariates, count)
        if (found := data.values.shape[1]) != 1:
            raise ValueError(
                f"X must be one series; got {found} columns. Pass the others as covariates."
            )
        return np.hstack([data.covariates, data.floats(slice(None))]), data.starts[1:].tolist()

    @staticmethod
    def _stacked(table: Matrix, cuts: list[int]) -> Data:
        return Data(table[:, -1:], table[:, :-1], np.array([*cuts, len(table)]))

    def _n_free(self, n_sequences: int) -> int:
        """Each diffuse initial state counts as a parameter."""
        n_variances = int(np.isnan(self._plan()).sum())
        return n_variances + len(self.coef_) + n_sequences * self._layout().size

    def _origins(self, table: Matrix, cuts: list[int]) -> Matrix:
        """For each row, its sequence's first observed row: the prior is flat only near there."""
        parts = np.split(table, cuts)
        firsts = np.array([part[np.isnan(part[:, -1]).argmin()] for part in parts])
        firsts = np.where(np.isnan(firsts[:, -1:]), self._centres, firsts)
        return np.repeat(firsts, list(map(len, parts)), axis=0)

    def _standardised(self, table: Matrix, cuts: list[int], origins: Matrix) -> list[Matrix]:
        with np.errstate(over="ignore"):
            scaled = (table - origins) / self._scales
        if len(far := np.argwhere(np.abs(scaled) > 1e100)):
            row, column = far[0]
            name = "X" if column == table.shape[1] - 1 else f"Column {column} of covariates"
            raise ValueError(
                f"{name} has {table[row, column]:g} at row {row}, too far from the fitted data for "
                "float64. Check its units."
            )
        return np.split(scaled, cuts)

    def _measure(self, seen: Matrix) -> None:
        self._centres, self._scales = np.empty((2, seen.shape[1]))
        for k, column in enumerate(seen.T):
            name = "X" if k == seen.shape[1] - 1 else f"Column {k} of covariates"
            self._centres[k] = centre(column, np.ones(len(seen)))
            scale = spread(name, column, np.ones(len(seen)), self._centres[k])
            if scale is None and name != "X":
                raise ValueError(f"{name} is constant, which the level already covers. Drop it.")
            self._scales[k] = scale or abs(self._centres[k]) or 1.0

    def _named(self, values: Vector) -> dict[str, Any]:
        values = values * self._scales[-1] ** 2
        return {
            "noise_variance": float(values[0]),
            "level_variance": float(values[1]),
            "slope_variance": float(values[2]) if self._slope else 0.0,
            "seasonal_variance": values[2 + self._slope :],
        }

    def _evidence(self, search: Search, n_seen: int) -> float:
        """Each unknown has the data's spread, and the slope that of their steps."""
        layout, prior = search.layout, np.ones(search.layout.size)
        if self._slope:
            series = np.concatenate([table[:, -1] for table in search.tables])
            rows = np.flatnonzero(~np.isnan(series))
            prior[1] = 1 / (np.sqrt(np.mean((np.diff(series[rows]) / np.diff(rows)) ** 2)) or 1.0)
        run = Filtered(
            layout, self._variances, search.tables, search.pool, prior=prior, coef_prior=1.0
        )
        value = run.value + len(search.tables) * np.log(prior).sum()
        penalty = search.free.sum() * math.log(n_seen) / 2
        return float(value - n_seen * math.log(self._scales[-1]) - penalty)

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Self:
        """Learn the variances and the coefficients.

        Parameters
        ----------
        X : array of shape (n_rows,) or (n_rows, 1)
            One value a step, evenly spaced, and NaN where it is missing.
        lengths : array of int, optional
            The lengths of the sequences that are stacked in X. Each has its own first state.
        covariates : array or data frame of shape (n_rows, n_covariates), optional
        """
        refuse_target(y)
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            forget_names(self)
            self.__dict__.pop("coef_", None)
            given, layout = self._plan(), self._layout()
            table, cuts = self._table(X, lengths, covariates)
            keep_names(self, X, covariates)
            self.n_features_in_ = 1
            seen = ~np.isnan(table[:, -1])
            counts = [min(int(part.sum()), layout.size) for part in np.split(seen, cuts)]
            n_seen, n_unknown = int(seen.sum()), sum(counts) + table.shape[1] - 1
            if n_seen < n_unknown + max(np.isnan(given).sum(), 1):
                raise ValueError(
                    f"X has {n_seen} values, too few for {layout.size} states a sequence, "
                    f"{table.shape[1] - 1} coefficients and the variances. Use a smaller model."
                )
            self._measure(table[seen])
            scale, tables = self._scales[-1], self._standardised(table, cuts, self._centres)
            search = Search(layout, tables, given / scale**2, n_seen - n_unknown, pool, progress)
            self._variances, history, self.converged_ = search.best(self.tol, self.max_iter)
            if not np.isfinite(history[-1]):
                raise ValueError("The given variances are too far apart for float64. Learn them.")
            run, units = search.at(self._variances), scale / self._scales[:-1]
            self._shared = run.shared
            root = run.sequences[0].spread(run.shared)[layout.size : -1, layout.size :]
            root = root * units[:, None]
            self.coef_, self.coef_covariance_ = -root[:, -1], root[:, :-1] @ root[:, :-1].T
            for name, value in self._named(self._variances).items():
                setattr(self, f"{name}_", value)
            self.standard_errors_ = self._named(search.errors(self._variances))
            self.standard_errors_["coef"] = np.sqrt(np.diag(self.coef_covariance_))
            shift = (len(tables) * layout.size - n_seen) * math.log(scale) + np.log(units).sum()
            self.history_, self.n_iter_ = np.array(history) + shift, len(history) - 1
            self.log_evidence_, self.evidence_kind_ = self._evidence(search, n_seen), "BIC"
            data = self._stacked(table, cuts)
            self.data_fingerprint_ = data.fingerprint()
            self._shared_fingerprint = data.shared_fingerprint()
        self._warn(run, 3)
        if self._variances.sum() < 100 * FLOOR:
            message = (
                "StructuralSSM fits X exactly, so the likelihood is set by a floor on the noise."
            )
            warnings.warn(message, UserWarning, stacklevel=2)
        else:
            warn_unless_converged(self, "the likelihood")
        return self

    def _warn(self, run: Filtered, stacklevel: int) -> None:
        if run.undetermined(self._shared):
            warnings.warn(
                "X does not determine every part of the model, so some error bars are vast and the "
                "likelihood has an arbitrary constant. A sequence is too short, a part of a season "
                "is never seen, or covariates repeat each other, the trend or a season.",
                UserWarning,
                stacklevel=stacklevel,
            )

    def _run(self, table: Matrix, cuts: list[int], pool: Workers, *, smooth: bool) -> Filtered:
        tables = self._standardised(table, cuts, self._origins(table, cuts))
        run = Filtered(self._layout(), self._variances, tables, pool, smooth=smooth)
        self._warn(run, 4 + smooth)
        return run

    def log_likelihood(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> float:
        """Return the total diffuse log likelihood, at the fitted variances and ``coef_``."""
        check_is_fitted(self)
        table, cuts = self._table(X, lengths, covariates)
        with workers(self.n_jobs) as pool:
            run = self._run(table, cuts, pool, smooth=False)
        gaps = run.shared @ np.append(-self.coef_ * self._scales[:-1] / self._scales[-1], 1)
        n = np.count_nonzero(~np.isnan(table[:, -1])) - len(run.sequences) * run.layout.size
        return float(run.constant - gaps @ gaps / 2 - n * math.log(self._scales[-1]))

    def score(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> float:
        """Return ``log_likelihood``."""
        refuse_target(y)
        return self.log_likelihood(X, lengths=lengths, covariates=covariates)

    def _components(self, table: Matrix, cuts: list[int]) -> Components:
        with workers(self.n_jobs) as pool:
            run = self._run(table, cuts, pool, smooth=True)
            pool.each(lambda each: each.backward(self._shared), run.sequences)
        d, scale, origins = run.layout.size, self._scales[-1], self._origins(table, cuts)
        c = d + table.shape[1]
        # A part is c - 1 loadings on the whitened unknowns, its mean, and the rest of its variance.
        parts = np.concatenate([each.kept[..., : c + 1] for each in run.sequences]).swapaxes(0, 1)
        effects = np.zeros((table.shape[1] - 1, c + 1))
        effects[:, :c] = -run.sequences[0].spread(self._shared)[d:-1] / self._scales[:-1, None]
        parts[0] -= origins[:, :-1] @ effects
        parts[-1] += (table - origins)[:, :-1] @ effects

        def normal(part: Matrix, origin: Vector | float = 0.0) -> NormalPredictive:
            variance = (part[:, :-2] ** 2).sum(axis=1) + np.maximum(part[:, -1], 0)
            return NormalPredictive(origin + scale * part[:, -2], scale * np.sqrt(variance))

        return Components(
            normal(parts[0], origins[:, -1]),
            normal(parts[1]) if self._slope else None,
            tuple(map(normal, parts[1 + self._slope : -1])),
            normal(table[:, :-1] @ effects) if len(effects) else None,
            normal(parts[-1], origins[:, -1]),
        )

    def decompose(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> Components:
        """Return each part at each row, gaps included, given its whole sequence."""
        check_is_fitted(self)
        return self._components(*self._table(X, lengths, covariates))

    def predict_distribution(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> NormalPredictive:
        """Return the distribution of each row given the rows before it.

        Until a sequence has had one value for each state, the error bars are vast.
        """
        check_is_fitted(self)
        table, cuts = self._table(X, lengths, covariates)
        origins, scale = self._origins(table, cuts), self._scales[-1]
        inputs, values = np.hsplit(self._standardised(table, [], origins)[0], [-1])
        system = self._layout().system(self._variances, self._shared, inputs)
        with workers(self.n_jobs) as pool:
            data = Data(values, inputs, np.array([*cuts, len(table)]))
            means, stds = Passes(system, data, pool).predictions()
        return NormalPredictive(origins[:, -1] + scale * means[:, 0], scale * stds[:, 0])

    def forecast(
        self,
        X: ArrayLike,
        n_steps: int = 1,
        *,
        covariates: MaybeArray = None,
        future_covariates: MaybeArray = None,
    ) -> NormalPredictive:
        """Return the distribution of each of the ``n_steps`` rows that follow the sequence X."""
        check_is_fitted(self)
        n_steps = check_count("n_steps", n_steps)
        require_memory(20 * n_steps, f"A forecast of {n_steps:,} steps", "Lower n_steps.")
        future = check_covariates(
            self, "future_covariates", future_covariates, n_steps, len(self.coef_)
        )
        table = self._table(X, None, covariates)[0]
        table = np.vstack([table, np.column_stack([future, np.full(n_steps, np.nan)])])
        signal = self._components(table, []).signal
        std = np.sqrt(signal.var()[-n_steps:] + self.noise_variance_)
        return NormalPredictive(signal.mean()[-n_steps:], std)
