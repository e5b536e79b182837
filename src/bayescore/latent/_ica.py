"""Independent component analysis by maximum likelihood."""

import math
from collections.abc import Callable, Collection
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.estimator import all_or_nothing
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import (
    Seed,
    as_generator,
    check_choice,
    check_count,
    place,
)
from bayescore._core.workers import Workers, workers
from bayescore.distributions._family import shaped
from bayescore.inference._em import Climb, best_of, warn_of
from bayescore.inference._options import check_limits
from bayescore.latent import _sources as sources
from bayescore.latent._base import LatentTransformer
from bayescore.latent._principal import Principal, condensed, principal
from bayescore.latent._table import Table
from bayescore.latent._unmixing import Unmixing, White, guess_unmixing

_FLOOR = 1e-13  # of the largest variance: an axis with less holds only rounding
_RESOLVED = 1e-27  # the same for float64's own rounding, if the rows are read and not their squares


def _complete(table: Table) -> Table:
    for rows in table.reads() if table.has_gaps else ():
        if len(gaps := np.argwhere(np.isnan(table.values[rows]))):
            where = place(rows.start + gaps[0, 0], gaps[0, 1], table.source.names)
            raise ValueError(
                f"X has NaN at {where}, and ICA cannot integrate a gap out. Drop the rows that "
                "have gaps, or fill them first with FactorAnalysis(k).fit(X).impute(X), where k "
                "counts the sources but is less than the columns. Filling makes the sources look "
                "more Gaussian than they are."
            )
    return table


def _usual_spread(centred: Table) -> float:
    """The median squared distance of the rows from their middle, which outliers do not move."""
    rows = np.flatnonzero(centred.weights())
    some = centred.block(rows[:: len(rows) // 256 + 1])
    distances = np.square(some - np.median(some, axis=0)).sum(axis=1)
    return float(np.median(distances[distances > 0])) if distances.any() else math.inf


@dataclass(eq=False, repr=False)
class ICA(LatentTransformer):
    """x = μ + A s + e, with independent, non-Gaussian sources s of unit variance.

    μ is the data's mean, and A spans their leading principal axes. Within those, A and each
    source's density maximise the likelihood. The noise e is Gaussian and lies off those axes.
    NaN is an error.

    Parameters
    ----------
    n_components : int, optional
        The number of sources. The default is the rank of the centred data.
    densities : list of "heavy", "super" and "sub"
        Those that a source may have: 1 / cosh y, exp(-y²/2) / cosh y, and exp(-y²/2) cosh y.
    standardize : bool
        Find the principal axes with every column at unit variance.
    components_init : array of shape (n_components, n_columns), optional
        An unmixing matrix, as the only start.
    n_init, max_iter : int
        How many starts to try, and the most steps from each.
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    warm_start : bool
        Go on from the fitted values, if there are any and the sizes are unchanged.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        Threads. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_columns)
        The unmixing matrix. Sources come in order of the variance that they explain.
    mixing_, mixing_std_ : array of shape (n_columns, n_components_)
        A, and its large-sample standard errors.
    densities_, source_scales_ : array of shape (n_components_,)
        A source times its scale has the named density.
    mean_, scale_ : array of shape (n_columns,)
    noise_variance_ : float
        Along each remaining axis of ``(X - mean_) / scale_``, and 0 if there is none.
    history_, n_iter_, converged_
    log_evidence_, evidence_kind_
        The "BIC", which is ``-bic(X) / 2``.
    """

    n_components: int | None = None
    _: KW_ONLY
    densities: Collection[str] = sources.NAMES
    standardize: bool = True
    components_init: ArrayLike | None = None
    n_init: int = 1
    max_iter: int = 500
    tol: float = 1e-3
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def _table(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Table:
        return _complete(super()._table(X, sample_weight))

    def _choices(self) -> Indices:
        names: Any = [self.densities] if isinstance(self.densities, str) else self.densities
        if not isinstance(names, Collection) or not len(names):
            raise ValueError(f"densities must list some of {sources.NAMES}; got {names!r}.")
        for name in names:
            check_choice("Each of densities", name, sources.NAMES)
        return np.unique([sources.NAMES.index(name) for name in names])

    def _axes(self, table: Table, pool: Workers) -> tuple[Principal, bool]:
        """Set the mean, scale and noise. Return the sources' span, and if the noise is floored."""
        n, d = table.source.n_telling, table.n_columns
        k = min(self.n_components or d, d, n)
        size = (table.n_rows + 8 * d + 40 * k) * k
        require_memory(size, f"ICA of {k:,} sources in {n:,} rows", "Lower n_components.")
        few, (self.mean_, variance) = condensed(table, pool) or (None, table.columns())
        self.scale_ = np.sqrt(variance if self.standardize else np.full(d, variance.mean()))
        centred = table.standardised(self.mean_, self.scale_)
        rows = centred if few is None else few.standardised(np.zeros(d), self.scale_)
        axes, variances, left = principal(rows, k, pool)
        floor = _FLOOR * max(variances[0], 1.0)
        if variances[-1] <= floor and (usual := _usual_spread(centred)) < 1e-2 * variances[0]:
            # A few far rows hold the variance, and beside them the other axes pass for rounding.
            axes, variances, left = principal(centred, k, pool)
            floor = max(_FLOOR * usual, _RESOLVED * variances[0])
        rank = int(np.count_nonzero(variances > floor))
        if rank < (self.n_components or 1):
            raise ValueError(
                f"X, with n_samples={n} and n_features={d}, has rank {rank} once centred: too low "
                f"for n_components={self.n_components}. Lower it, or give rows that vary more."
            )
        self.n_components_, left = rank, left + axes[:, rank:] ** 2 @ variances[rank:]
        self.noise_variance_ = float(max(left.sum() / (d - rank), floor)) if rank < d else 0.0
        # An axis's sign is left to rounding, and must not decide where the search starts.
        axes = axes * np.where(np.cos(np.arange(d)) @ axes < 0, -1.0, 1.0)
        return Principal(axes[:, :rank], variances[:rank], left), bool(
            self.noise_variance_ == floor
        )

    def _whitened(self, unmixing: Matrix, span: Principal) -> Matrix | None:
        """An unmixing matrix for the whitened rows, if it gives them as many sources."""
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            matrix = (unmixing * self.scale_) @ span.axes * np.sqrt(span.variances)
            matrix /= np.abs(matrix).max(axis=1, keepdims=True)
        return matrix if np.isfinite(matrix).all() and np.linalg.cond(matrix) < 1e12 else None

    def _only_start(self, span: Principal) -> Matrix | None:
        """The fitted unmixing, if it is wanted and suits these rows, or else the given one."""
        warm = self.warm_start and len(getattr(self, "components_", ())) == self.n_components_
        matrix = self._whitened(self.components_, span) if warm else None
        if matrix is None and self.components_init is not None:
            given = shaped("components_init", self.components_init, span.axes.T.shape)
            if (matrix := self._whitened(given, span)) is None:
                raise ValueError(
                    f"components_init must give {self.n_components_} sources that are not "
                    "collinear on X. Give it independent rows, or leave it out."
                )
        return matrix

    def _search(
        self, data: White, warm: Matrix | None, choices: Indices, progress: Progress
    ) -> Climb:
        generator = as_generator(self.random_state)
        guesses = (guess_unmixing(data, generator) for _ in range(self.n_init))
        matrices = guesses if warm is None else [warm]
        starts = (Unmixing.start(data, matrix, choices, self.tol) for matrix in matrices)
        limits = {"max_iter": self.max_iter, "n_values": data.rows.size}
        return best_of(starts, tol=self.tol, progress=progress, **limits)

    def _adopt(self, found: Unmixing, span: Principal) -> None:
        scales, roots = np.sqrt(found.own[1]), np.sqrt(span.variances)
        unmixing = found.matrix / scales[:, None]
        mixing = (span.axes * roots) @ np.linalg.inv(unmixing)
        variances = mixing**2 @ found.relative_variances() + span.left[:, None] / found.data.total
        order = np.argsort(-np.square(mixing).sum(axis=0), kind="stable")
        signs = np.sign(mixing[np.abs(mixing).argmax(axis=0), np.arange(len(order))])
        self.components_ = (signs[:, None] * unmixing / roots)[order] @ span.axes.T / self.scale_
        self.mixing_ = (mixing * signs)[:, order] * self.scale_[:, None]
        self.mixing_std_ = np.sqrt(variances[:, order]) * self.scale_[:, None]
        self.densities_ = np.array(sources.NAMES)[found.kinds[order]]
        self.source_scales_ = scales[order]

    def _learn(
        self, table: Table, span: Principal, choices: Indices, pool: Workers, progress: Progress
    ) -> Climb:
        centred = table.standardised(self.mean_, self.scale_)
        whitener = span.axes / np.sqrt(span.variances)
        rows, total = np.empty((table.n_rows, self.n_components_)), table.useful_weight
        pool.each(lambda part: np.matmul(centred.block(part), whitener, rows[part]), table.reads())
        run = self._search(
            White(rows, table.weights(), total, pool), self._only_start(span), choices, progress
        )
        self._adopt(run.learner, span)
        rest = np.log(span.variances).sum()
        if spare := table.n_columns - self.n_components_:
            rest += spare * math.log(2 * math.pi * self.noise_variance_)
            rest += span.left.sum() / self.noise_variance_
        offset = centred.log_jacobian - total * float(rest) / 2
        return replace(run, history=[value + offset for value in run.history])

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the mixing. ``sample_weight`` says how many times each row was seen."""
        if self.n_components is not None:
            check_count("n_components, unless None,", self.n_components)
        check_count("n_init", self.n_init)
        check_limits(self)
        check_choice("standardize", self.standardize, (True, False))
        choices, warm = self._choices(), self.warm_start and hasattr(self, "components_")
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            table = _complete(Table.checked(self, X, sample_weight, reset=not warm))
            fingerprint = pool.later(lambda: table.source.fingerprint(pool))
            shared = pool.later(lambda: table.source.shared_fingerprint(pool))
            span, floored = self._axes(table, pool)
            run = self._learn(table, span, choices, pool, progress)
            self._record(run, table)
            self.data_fingerprint_, self._shared_fingerprint = fingerprint(), shared()
        floor = (
            f"reached the variance floor: X has rank {self.n_components_}, so the likelihood "
            "depends on the floor. Drop constant or collinear columns, or lower n_components."
        )
        warn_of(self, run, [floor] * floored)
        return self

    def _kinds(self) -> Indices:
        return np.array([sources.NAMES.index(name) for name in self.densities_])

    def _basis(self) -> tuple[Matrix, Matrix]:
        basis, root = np.linalg.qr(self.mixing_ / self.scale_[:, None])
        return np.asarray(basis, np.float64), np.asarray(root, np.float64)

    def _density(self) -> Callable[[Matrix], Vector]:
        (basis, root), kinds, noise = self._basis(), self._kinds(), self.noise_variance_
        spare = len(basis) - len(root)
        constant = np.log(self.source_scales_ / np.abs(root.diagonal())).sum()
        constant -= np.log(self.scale_).sum() + spare * math.log(2 * math.pi * (noise or 1)) / 2

        def density(values: Matrix) -> Vector:
            with np.errstate(over="ignore", invalid="ignore"):
                gaps = values - self.mean_
                logs = sources.log_density(gaps @ self.components_.T * self.source_scales_, kinds)
                if spare:
                    gaps /= self.scale_
                    logs -= np.square(gaps - gaps @ basis @ basis.T).sum(axis=1) / (2 * noise)
                # NaN comes only of overflow, in a row too far out to have any density.
                return np.fmax(logs + constant, -np.inf)

        return density

    def _n_free(self) -> int:
        k, d = self.components_.shape
        return d + d * k + (0 if k == d else d if self.standardize else 1)

    def transform(self, X: ArrayLike) -> Matrix:
        """Return the sources of each row."""
        table, unmixing = self._table(X), self.components_.T
        mean, shape = self.mean_, (self.n_components_,)
        return self._finite_by_blocks(table, lambda rows: ((rows - mean) @ unmixing,), shape)[0]

    def inverse_transform(self, X: ArrayLike) -> Matrix:
        """Return the rows whose sources are X, without noise."""
        latent = self._latent(X)
        return latent @ self.mixing_.T + self.mean_

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Matrix, Matrix]:
        """Draw rows, and return them and their sources."""
        generator = self._sampler(n_samples, random_state)
        drawn = np.column_stack([sources.draw(k, n_samples, generator) for k in self._kinds()])
        drawn /= self.source_scales_
        rows = drawn @ self.mixing_.T
        if self.noise_variance_:
            basis = self._basis()[0]
            noise = generator.normal(0, math.sqrt(self.noise_variance_), rows.shape)
            rows += (noise - noise @ basis @ basis.T) * self.scale_
        return rows + self.mean_, drawn
