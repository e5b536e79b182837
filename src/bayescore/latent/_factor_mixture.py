"""Mixtures of factor analysers."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.estimator import all_or_nothing, as_fitted
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.rows import sample_indices
from bayescore._core.validation import (
    Seed,
    as_distributions,
    as_finite,
    as_generator,
    check_choice,
    check_count,
)
from bayescore._core.workers import Workers, count_workers, workers
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Setting, shaped
from bayescore.inference._em import Climb, best_of, warn_of
from bayescore.inference._options import check_limits, given_priors
from bayescore.latent._analyzers import Analyzers, assign, first_labels, first_parts
from bayescore.latent._base import LatentTransformer, check_floor
from bayescore.latent._factors import Factors, Posterior, factor_std
from bayescore.latent._given import Given
from bayescore.latent._table import Table
from bayescore.latent._variational import Gamma, Prior

# In units of each column's variance.
_PRIOR = Prior(loading=Gamma(1e-3, 1e-6), noise=Gamma(1e-3, 1e-9), mean_variance=1.0)
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2**22


@dataclass(eq=False, repr=False)
class MixtureOfFactorAnalyzers(LatentTransformer):
    """x = μ[c] + W[c] z + e, with c drawn by weight, z ~ N(0, I) and e ~ N(0, diag ψ).

    Parameters
    ----------
    n_components : int
        The number of components c.
    n_factors : int
        The length of z, which may be 0. Variational Bayes drops the factors that a component does
        not need.
    noise_type : "tied" or "diag"
        Whether the components share ψ, or each has its own.
    inference : "ml" or "variational"
        Maximum likelihood, or variational Bayes with vague priors that are relative to the data.
    weights_prior : float or array, optional
        Dirichlet concentrations, for variational Bayes. The default is 1.
    weights_init, means_init, components_init, noise_variance_init : array, optional
        Starting values, shaped as the fitted ones. With ``means_init`` there is one start.
    variance_floor : float
        The least ψ, as a share of its column's variance.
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
    weights_ : array of shape (n_components,)
    means_, noise_variance_ : array of shape (n_components, n_columns)
    components_ : array of shape (n_components, n_factors, n_columns)
        The transpose of each W. Dropped factors come last, and are zero.
    n_factors_ : array of shape (n_components,)
        How many factors each component kept.
    posterior_std_ : dict or None
        After variational Bayes, the standard deviations of "weights", "means" and "components".
    history_, n_iter_, converged_
    log_evidence_, evidence_kind_
        The variational "lower bound", or else "BIC", which is ``-bic(X) / 2``.
    """

    _READ_AFTER_FIT = ("noise_type",)
    n_components: int = 1
    _: KW_ONLY
    n_factors: int = 1
    noise_type: str = "tied"
    inference: str = "ml"
    weights_prior: ArrayLike | None = None
    weights_init: ArrayLike | None = None
    means_init: ArrayLike | None = None
    components_init: ArrayLike | None = None
    noise_variance_init: ArrayLike | None = None
    variance_floor: float = 1e-6
    n_init: int = 4
    max_iter: int = 1000
    tol: float = 1e-3
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    def _check_options(self) -> None:
        for name in ("n_components", "n_init"):
            check_count(name, getattr(self, name))
        check_count("n_factors", self.n_factors, 0)
        check_choice("noise_type", self.noise_type, ("tied", "diag"))
        check_choice("inference", self.inference, ("ml", "variational"))
        check_floor(self.variance_floor)
        check_limits(self)

    def _require_room(self, table: Table, n_components: int, n_factors: int) -> None:
        d, rows, size = table.n_columns, table.block_rows, (n_factors + 1) ** 2
        floats = d * (2 * rows + 8 * n_factors) + size * (8 * d + 2 * rows * table.has_gaps)
        floats *= n_components * min(count_workers(self.n_jobs), len(table.reads()))
        job = f"A mixture of {n_components:,} components of {d:,} columns"
        require_memory(floats, job, "Lower n_components or n_factors.")

    def _warm(self) -> bool:
        sizes = self.components_.shape[:2] if hasattr(self, "components_") else None
        return self.warm_start and sizes == (self.n_components, self.n_factors)

    def _resumed(self, centre: Vector, scale: Vector) -> list[Factors]:
        """The fitted components in standard units, without the factors that were dropped."""
        parts = [
            Factors(part.mean - centre, part.loadings[:, :kept], part.noise)
            for part, kept in zip(self._parts(), self.n_factors_, strict=True)
        ]
        parts = [part.in_units(np.zeros(len(scale)), 1 / scale) for part in parts]
        return [replace(part, noise=np.maximum(part.noise, self.variance_floor)) for part in parts]

    def _first_weights(self) -> Probabilities:
        n = self.n_components
        values = np.full(n, 1 / n)
        if self._warm():
            values = self.weights_
        elif self.weights_init is not None:
            values = shaped("weights_init", self.weights_init, (n,))
            if not as_distributions("weights_init", values, 1).all():
                raise ValueError("weights_init has a zero. Lower n_components instead.")
        priors = given_priors(self, "'variational'")
        return Probabilities("weights", values, Setting(self.inference, (), priors))

    def _starts(self, table: Table, pool: Workers) -> Iterator[list[Factors]]:
        assert table.centre is not None
        assert table.scale is not None
        if self._warm():
            yield self._resumed(table.centre, table.scale)
            return
        n, generator = self.n_components, as_generator(self.random_state)
        units = table.centre, table.scale, self.variance_floor
        given = Given.of(self, (n, self.n_factors), *units, tied=(self.noise_type == "tied", False))
        useful = table.source.telling_rows
        size = max(min(_SAMPLE_ROWS, _SAMPLE_CELLS // table.n_columns), 20 * n)
        rows = useful[sample_indices(len(useful), size, generator)]
        sample = Table.of(table.block(rows), table.weights(rows))
        for attempt in range(self.n_init if n > 1 and given.mean is None else 1):
            labels = first_labels(sample, n, given.mean, attempt, generator)
            parts = first_parts(sample, labels, n, self.n_factors, pool)
            yield list(map(given.over, parts, range(n)))

    def _learn(self, table: Table, pool: Workers, progress: Progress) -> Climb:
        n_rows = table.n_useful
        if self.n_factors >= table.n_columns or n_rows < max(self.n_components, 2):
            raise ValueError(
                f"X, with n_samples={n_rows} and n_features={table.n_columns}, is too small for "
                f"n_components={self.n_components} and n_factors={self.n_factors}. It needs a row "
                "for each component, two at least, and more columns than factors."
            )
        self._require_room(table, self.n_components, self.n_factors)
        centre, variance = table.columns()
        scale = np.sqrt(variance)
        table, weights = table.standardised(centre, scale), self._first_weights()
        prior = _PRIOR if self.inference == "variational" else None
        options = self.noise_type == "tied", self.variance_floor, self.tol, prior
        limits = {"max_iter": self.max_iter, "n_values": int(table.counts.sum())}
        starts = (
            Analyzers(table, pool, weights, parts, *options).step()
            for parts in self._starts(table, pool)
        )
        best = best_of(starts, tol=self.tol, progress=progress, **limits)
        self._adopt(best.learner, centre, scale)
        return best

    def _adopt(self, found: Analyzers, centre: Vector, scale: Vector) -> None:
        parts = [(p.canonical() if p.n_factors else p).in_units(centre, scale) for p in found.parts]
        self.weights_ = found.weights.values.copy()
        self.means_ = np.array([part.mean for part in parts])
        self.noise_variance_ = np.array([part.noise for part in parts])
        self.n_factors_ = np.array([part.n_factors for part in parts])
        self.components_ = np.zeros((len(parts), self.n_factors, len(scale)))
        stds = {"means": np.zeros_like(self.means_), "components": np.zeros_like(self.components_)}
        for k, part in enumerate(parts):
            self.components_[k, : part.n_factors] = part.loadings.T
            if part.spread is not None:
                sd = np.sqrt(np.diagonal(part.spread, axis1=1, axis2=2)).T
                stds["components"][k, : part.n_factors], stds["means"][k] = sd[:-1], sd[-1]
        self.posterior_std_ = {"weights": found.weights.std()} | stds if found.prior else None

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep the best of the starts. NaN is a missing cell, and weights are frequencies."""
        self._check_options()
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            table = Table.checked(self, X, sample_weight, reset=not self._warm())
            run = self._learn(table, pool, progress)
            self._record(run, table, bound=self.inference == "variational")
            self.data_fingerprint_ = table.source.fingerprint()
            self._shared_fingerprint = table.source.shared_fingerprint()
        warn_of(self, run, self._cautions(run.learner))
        return self

    def _cautions(self, found: Analyzers) -> Iterator[str]:
        empty = np.array([total.weight < 1e-6 for total in found.totals[1]])
        # Variational Bayes empties the components that it does not need, by design.
        if empty.any() and self.inference == "ml":
            yield f"has no rows in components {np.flatnonzero(empty).tolist()}. Use fewer."
        floored = np.array([part.noise for part in found.parts]) <= 1.01 * self.variance_floor
        if len(columns := np.flatnonzero(floored[~empty].any(axis=0))[:10]):
            shown = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[columns]
            yield (
                f"reached the variance floor in the columns {shown.tolist()}: some component "
                "explains them entirely, and the likelihood may depend on variance_floor. Use "
                "fewer components or factors, or drop constant columns and far outliers."
            )

    @property
    def _n_features_out(self) -> int:
        return self.components_.shape[1]

    def _n_free(self) -> int:
        (n, _, d), k = self.components_.shape, self.n_factors_
        noise = d if as_fitted(self).noise_type == "tied" else n * d
        return n - 1 + n * d + noise + int(np.sum(d * k - k * (k - 1) // 2))

    def _table(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Table:
        table = super()._table(X, sample_weight)
        self._require_room(table, len(self.weights_), self._n_features_out)
        return table

    def _parts(self) -> list[Factors]:
        return list(map(Factors, self.means_, self.components_.mT.copy(), self.noise_variance_))

    def _log_weights(self) -> Vector:
        with np.errstate(divide="ignore"):
            return np.log(self.weights_)

    def _density(self) -> Callable[[Matrix], Vector]:
        parts, log_weights = self._parts(), self._log_weights()
        return lambda values: assign(parts, log_weights, values)[0]

    def _ask(self, table: Table, answer: Callable[..., tuple], *shapes: tuple) -> list[Matrix]:
        """Join ``answer(values, parts, shares, posteriors)`` over the blocks."""
        parts, log_weights = self._parts(), self._log_weights()

        def block(values: Matrix) -> tuple:
            logs, shares, posteriors = assign(parts, log_weights, values)
            return logs, *answer(values, parts, shares, posteriors)

        return self._finite_by_blocks(table, block, (), *shapes)[1:]

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the probability of each component for each row."""
        return self._ask(self._table(X), lambda *found: (found[2].T,), self.weights_.shape)[0]

    def predict(self, X: ArrayLike) -> Indices:
        """Return each row's most probable component."""
        (labels,) = self._ask(self._table(X), lambda *found: (found[2].argmax(0),), ())
        return labels.astype(np.intp)

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Indices:
        """Fit, and return each row's most probable component."""
        return self.fit(X, y, sample_weight).predict(X)

    def transform(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return the mean of each row's factors in its most probable component, and their sd."""

        def answer(values: Matrix, parts: list, shares: Matrix, found: list[Posterior]) -> tuple:
            own = shares.argmax(axis=0), np.arange(len(values))
            means = np.array([each.means for each in found])[own]
            return (means, np.array(list(map(factor_std, found)))[own]) if return_std else (means,)

        table = self._table(X)
        results = self._ask(table, answer, *[(self._n_features_out,)] * (2 if return_std else 1))
        return tuple(results) if return_std else results[0]

    def inverse_transform(self, X: ArrayLike, *, labels: ArrayLike | None = None) -> Matrix:
        """Return the mean of the rows whose factors are X, and whose components are ``labels``.

        Factors mean nothing without their component, so pass what ``predict`` gave, unless there
        is only one.
        """
        latent, n = self._latent(X), len(self.weights_)
        own = np.zeros(len(latent)) if n == 1 else None
        if labels is not None:
            own = as_finite("labels", labels, 1)
        if own is None or len(own) != len(latent):
            raise ValueError(
                f"labels must give the component of each of the {len(latent)} rows, as predict "
                f"does; got {None if own is None else len(own)}."
            )
        if len(unknown := np.setdiff1d(own, np.arange(n))):
            raise ValueError(f"labels must be whole numbers from 0 to {n - 1}; got {unknown[0]:g}.")
        rows = np.empty((len(latent), self.n_features_in_))
        for k, part in enumerate(self._parts()):
            rows[own == k] = part.expected(latent[own == k])
        return rows

    def impute(self, X: ArrayLike, *, return_std: bool = False) -> Any:
        """Return X with each gap filled by its mean given the rest of its row.

        With ``return_std``, also return the sd of each cell: noise included, and 0 if observed.
        """

        def answer(values: Matrix, parts: list, shares: Matrix, found: list[Posterior]) -> tuple:
            gaps, each = np.isnan(values), list(zip(shares[:, :, None], parts, found, strict=True))
            mean = sum(r * part.expected(own.means) for r, part, own in each)
            if not return_std:
                return (np.where(gaps, mean, values),)
            variance = sum(
                r * (part.variances(own) + np.square(part.expected(own.means) - mean))
                for r, part, own in each
            )
            return np.where(gaps, mean, values), np.where(gaps, np.sqrt(variance), 0.0)

        table = self._table(X)
        results = self._ask(table, answer, *[(table.n_columns,)] * (2 if return_std else 1))
        return tuple(results) if return_std else results[0]

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Matrix, Indices]:
        """Draw rows, and return them and their components."""
        generator = self._sampler(n_samples, random_state)
        labels = generator.choice(len(self.weights_), n_samples, p=self.weights_)
        rows = np.empty((n_samples, self.n_features_in_))
        for k, part in enumerate(self._parts()):
            rows[labels == k] = part.draw(int(np.sum(labels == k)), generator)[0]
        return rows, labels
