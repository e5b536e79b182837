"""What a fitted model of one low-rank Gaussian can do, and the steps that all their fits share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import all_or_nothing, extend_docstring
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import (
    Seed,
    as_generator,
)
from bayescore._core.workers import Workers, count_workers, workers
from bayescore.inference._em import Climb, warn_of
from bayescore.inference._options import check_limits
from bayescore.latent._base import LatentTransformer
from bayescore.latent._factors import Factors, factor_std
from bayescore.latent._table import Table

_COMMON_DOC = """
    Other Parameters
    ----------------
    max_iter : int
        The most steps from each start.
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    warm_start : bool
        Go on from the fitted values, if there are any.
    random_state : int or NumPy generator, optional
        For ``sample``, and for starts after the first. Without it, those starts are fixed.
    n_jobs : int, optional
        Threads. The results do not depend on it.
    verbose : bool
        Show a progress bar.
    """


@dataclass(eq=False, repr=False)
class FactorModel(LatentTransformer):
    n_components: Any = 1
    _: KW_ONLY
    max_iter: int = 500
    tol: float = 1e-3
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    #: Whether the columns share one noise variance.
    _TIED: ClassVar[bool] = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        extend_docstring(cls, _COMMON_DOC)

    @abstractmethod
    def _learn(
        self, table: Table, warm: Factors | None, pool: Workers, progress: Progress
    ) -> Climb:
        """Set the fitted values, and return the run that found them."""

    def _cautions(self, run: Climb, table: Table) -> Iterator[str]:
        if run.learner.problem.floored(run.learner.factors).any():
            yield (
                f"reached the variance floor: {len(self.components_)} components leave next to no "
                "noise, so the likelihood depends on the floor. Lower n_components, drop constant "
                "or collinear columns, or rescale columns of very different sizes."
            )

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the parameters.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            NaN is a missing cell. A memory map, a table's columns or a Dask collection is read a
            block at a time, with its weights.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            How many times each row was seen.
        """
        check_limits(self)
        if not isinstance(self.random_state, np.random.RandomState):
            as_generator(self.random_state)  # an unusable seed fails now, and not in sample
        warm = self._point() if self.warm_start and hasattr(self, "components_") else None
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            table = Table.checked(self, X, sample_weight, reset=warm is None)
            fingerprint = pool.later(lambda: table.source.fingerprint(pool))
            shared = pool.later(lambda: table.source.shared_fingerprint(pool))
            run = self._learn(table, warm, pool, progress)
            self.data_fingerprint_, self._shared_fingerprint = fingerprint(), shared()
        warn_of(self, run, self._cautions(run, table))
        return self

    def _require_room(self, table: Table, n_factors: int) -> None:
        d, size = table.n_columns, (n_factors + 1) ** 2
        block, threads = table.block_rows, min(count_workers(self.n_jobs), len(table.reads()))
        floats = 20 * d * (n_factors + 1) + threads * 6 * block * d
        floats += table.has_gaps * size * ((8 + 2 * threads) * d + 4 * threads * block)
        require_memory(floats, f"{n_factors:,} factors of {d:,} columns", "Lower n_components.")

    def _table(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Table:
        table = super()._table(X, sample_weight)
        self._require_room(table, len(self.components_))  # gaps need more than the fit may have
        return table

    def _adopt(self, factors: Factors) -> None:
        self.mean_, self.components_ = factors.mean.copy(), factors.loadings.T.copy()
        self.noise_variance_: Any = float(factors.noise[0]) if self._TIED else factors.noise.copy()

    def _point(self) -> Factors:
        noise = np.full(len(self.mean_), self.noise_variance_, np.float64)
        return Factors(np.array(self.mean_, np.float64), self.components_.T.copy(), noise)

    def _belief(self) -> Factors:
        """The parameters, with what doubt there is about them."""
        return self._point()

    def _density(self) -> Callable[[Matrix], Vector]:
        factors = self._point()

        def density(values: Matrix) -> Vector:
            with np.errstate(over="ignore", invalid="ignore"):
                # NaN comes only of overflow, in a row too far out to have any density.
                return np.fmax(factors.posterior(values).log_density, -np.inf)

        return density

    def _n_free(self) -> int:
        k, d = self.components_.shape
        covariance = d * k - k * (k - 1) // 2 + (1 if self._TIED else d)
        return d + min(covariance, d * (d + 1) // 2)

    def transform(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return the posterior mean of each row's factors, and with ``return_std`` their sd."""
        table, factors = self._table(X), self._belief()
        shapes = [(factors.n_factors,)] * (2 if return_std else 1)

        def answer(values: Matrix) -> tuple:
            posterior = factors.posterior(values)
            return (posterior.means, factor_std(posterior))[: len(shapes)]

        results = self._finite_by_blocks(table, answer, *shapes)
        return tuple(results) if return_std else results[0]

    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Return the mean of the rows whose factors are X."""
        latent = self._latent(X)
        return self._point().expected(latent)

    def impute(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return X with each gap filled by its mean given the rest of its row.

        With ``return_std``, also return the sd of each cell: noise included, and 0 if observed.
        """
        table, factors = self._table(X), self._belief()

        def answer(values: Matrix) -> tuple:
            posterior, gaps = factors.posterior(values), np.isnan(values)
            filled = np.where(gaps, factors.expected(posterior.means), values)
            if not return_std:
                return (filled,)
            return filled, np.sqrt(factors.variances(posterior)) * gaps if gaps.any() else 0.0

        shapes = [(table.n_columns,)] * (2 if return_std else 1)
        results = self._finite_by_blocks(table, answer, *shapes)
        return tuple(results) if return_std else results[0]

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Matrix, Matrix]:
        """Draw rows, and return them and their factors."""
        generator = self._sampler(n_samples, random_state)
        return self._point().draw(n_samples, generator)

    def get_covariance(self) -> Matrix:
        """Return the covariance of a row: the one method that forms a columns × columns matrix."""
        check_is_fitted(self)
        factors, d = self._point(), len(self.mean_)
        require_memory(d * d, f"A covariance of {d:,} columns", "Use components_ instead.")
        covariance = factors.loadings @ factors.loadings.T
        covariance.flat[:: d + 1] += factors.noise
        return covariance


def most_factors(table: Table, n_components: int | None) -> int:
    """How many factors leave any noise. An error if ``n_components`` is more."""
    n_rows, n_columns = table.n_useful, table.n_columns
    if n_components is not None and n_components >= n_columns:
        raise ValueError(
            f"n_components={n_components} must be less than the columns of X, n_features="
            f"{n_columns}, or nothing is left for the noise. Lower it."
        )
    if n_rows < 2 or (n_components is not None and n_components >= n_rows - 1):
        raise ValueError(
            f"X has n_samples={n_rows} rows that count, so once centred it has rank "
            f"{max(n_rows - 1, 0)} at most, and n_components={n_components} leaves nothing for the "
            "noise. Lower it, or give more rows."
        )
    return int(min(n_columns - 1, n_rows - 2))
