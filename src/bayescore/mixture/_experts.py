"""Linear regressions among which a softmax of the inputs chooses."""

import math
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.estimator import all_or_nothing
from bayescore._core.inputs import check_inputs
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows, check_targets
from bayescore._core.scoring import weighted_sum
from bayescore._core.validation import (
    Seed,
    as_generator,
    check_choice,
    check_count,
    check_number,
    generator_for,
    per_row,
)
from bayescore._core.workers import Workers, blocks, workers
from bayescore.distributions import Predictive
from bayescore.distributions._family import Setting
from bayescore.distributions._mixture_predictive import MixturePredictive, choose
from bayescore.distributions._moments import summarise
from bayescore.inference._em import Climb, best_of, keep_history, warn_of
from bayescore.inference._table import Table
from bayescore.mixture._bulk import require_near, tamed
from bayescore.mixture._expert_learning import (
    BLOCK_ROWS,
    ExpertLearner,
    log_shares,
    normalised,
    starts,
)

_WIDEST_GATE = 1e12  # beyond it, rounding makes the gate's Hessian singular


def rows_that_count(rows: Rows) -> Indices:
    if not len(kept := np.flatnonzero((rows.weight > 0) & ~np.isnan(rows.y))):
        raise ValueError("Every row has a sample_weight of zero, or NaN for y.")
    return kept


def count_free(n_experts: int, n_weights: int) -> int:
    """Each expert's weights and noise, and the gate's weights for all experts but one."""
    return n_experts * (n_weights + 1) + (n_experts - 1) * n_weights


@dataclass(eq=False, repr=False)
class MixtureOfExperts(RegressorMixin, BaseEstimator):
    """p(y | x) = Σ_k g_k(x) N(y | intercept_[k] + coef_[k] @ x, noise_variance_[k]).

    The gate g(x) is the softmax of ``gate_intercept_ + gate_coef_ @ x``.

    Parameters
    ----------
    n_components : int
    inference : "map" or "ml"
        Whether the experts have weak priors that follow the data. The gate always has one.
    gate_variance : float
        The prior variance of the gate's weights on standardised inputs.
    variance_floor : float
        The least noise variance, as a share of the target's variance.
    n_init, max_iter, tol, random_state, n_jobs, verbose
        As for GaussianMixture.
    """

    n_components: int = 2
    _: KW_ONLY
    inference: str = "map"
    gate_variance: float = 100.0
    variance_floor: float = 1e-10
    n_init: int = 4
    max_iter: int = 1000
    tol: float = 1e-3
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    def _rows(self, X: ArrayLike, y: Any, sample_weight: MaybeArray, *, reset: bool) -> Rows:
        inputs = check_inputs(self, X, reset=reset)
        y = check_targets(self, y, len(inputs), gaps=True)
        weight = per_row("sample_weight", sample_weight, len(y), 1.0)
        return Rows(inputs, y, weight, np.zeros(len(y)))

    def _starts(self, rows: Rows, pool: Workers) -> Iterator[ExpertLearner]:
        k, names = self.n_components, getattr(self, "feature_names_in_", None)
        bulk = replace(
            rows, X=tamed(rows.X, rows.weight), y=tamed(rows.y[:, None], rows.weight)[:, 0]
        )
        target = summarise([bulk.y[:, None]], lambda _: "y", weights=[rows.weight])
        inputs = Table(bulk.X, k, rows.weight, names=names).columns()
        self._origin, self._units = inputs.mean, np.sqrt(inputs.variance)
        require_near("X", rows.X, self._origin, self._units)
        require_near("y", rows.y, target.mean, np.sqrt(target.variance))
        scales: dict[str, Any] = {"variance_floor": self.variance_floor, "tightness": 1e-4}
        setting = Setting(self.inference, columns=target, covariates=inputs, **scales)
        generator = as_generator(self.random_state)
        each = starts(rows, bulk, setting, k, self.gate_variance, generator, pool)
        return islice(each, self.n_init if k > 1 else 1)

    def _keep(self, run: Climb, rows: Rows) -> None:
        found, gate, n = run.learner.experts.parameters(), run.learner.gate, rows.weight.sum()
        self.coef_, self.intercept_ = found["coef"][:, 0], found["intercept"][:, 0]
        self.noise_variance_, self.gate_coef_ = found["covars"][:, 0], gate[1:].T / self._units
        self.gate_intercept_ = gate[0] - self.gate_coef_ @ self._origin
        self.weights_ = rows.weight @ run.statistics[1]() / n
        keep_history(self, run)
        # A constant or repeated column adds no parameter.
        gram = run.learner.design.X.T @ run.learner.design.X
        lengths = np.sqrt(np.maximum(gram.diagonal(), 1.0))
        k, d = len(gate.T), np.linalg.matrix_rank(gram / lengths / lengths[:, None], 1e-12)
        cost = run.learner.penalty() + count_free(k, d) * math.log(n) / 2
        self.log_evidence_, self.evidence_kind_ = float(run.value - cost), "BIC"
        self.data_fingerprint_ = rows.fingerprint()

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: MaybeArray = None) -> Self:
        """Learn by EM, and keep the best of the starts. A row whose y is NaN is left out."""
        for name in ("n_components", "n_init", "max_iter"):
            check_count(name, getattr(self, name))
        for name in ("gate_variance", "variance_floor", "tol"):
            check_number(name, getattr(self, name), zero=name == "tol")
        if self.gate_variance > _WIDEST_GATE:
            raise ValueError(
                f"gate_variance must be at most {_WIDEST_GATE:g}; got {self.gate_variance!r}."
            )
        check_choice("inference", self.inference, ("map", "ml"))
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            rows = self._rows(X, y, sample_weight, reset=True)
            rows = rows[rows_that_count(rows)]
            k, d, n = self.n_components, rows.X.shape[1] + 1, rows.weight.sum()
            size = len(rows) * (10 * k + 3 * d) + 4 * (k * d) ** 2
            require_memory(size, f"A mixture of {k:,} experts", "Lower n_components.")
            limits: dict[str, Any] = {"tol": self.tol, "max_iter": self.max_iter, "n_values": n}
            best = best_of(self._starts(rows, pool), progress=progress, **limits)
            self._keep(best, rows)
        warn_of(self, best, self._cautions(best))
        return self

    def _cautions(self, run: Climb) -> Iterator[str]:
        if len(idle := np.flatnonzero(self.weights_ * len(run.learner.rows) < 0.5)):
            yield (
                f"has no rows in expert {idle[0]}, so the data say nothing of the values there. "
                "Lower n_components."
            )
        if run.learner.experts.floored:
            yield (
                "reached variance_floor: an expert fits its rows exactly. Use fewer experts or "
                "inference='map', or lower the floor."
            )

    def _inputs(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return check_inputs(self, X, reset=False)

    def _parts(self, inputs: Matrix) -> tuple[Matrix, Matrix]:
        """The gate's log probabilities, and the experts' means."""
        require_near("X", inputs, self._origin, self._units)
        logs = log_shares(inputs @ self.gate_coef_.T + self.gate_intercept_)
        return logs, inputs @ self.coef_.T + self.intercept_

    def _each(self, n_rows: int, width: int, answer: Callable[[slice], ArrayLike]) -> Matrix:
        """``width`` numbers for each row, found a block at a time."""
        require_memory(n_rows * width, f"An answer for {n_rows:,} rows", "Ask for fewer at a time.")
        out = np.empty((n_rows, width))

        def fill(at: slice) -> None:
            out[at] = answer(at)

        with workers(self.n_jobs) as pool:
            pool.each(fill, blocks(n_rows, BLOCK_ROWS))
        return out

    def _moments(self, X: ArrayLike, noise: bool) -> tuple[Vector, Vector]:
        inputs = self._inputs(X)
        spreads = np.sqrt(self.noise_variance_) * noise

        def moments(at: slice) -> Matrix:
            logs, means = self._parts(inputs[at])
            mean = np.vecdot(gate := np.exp(logs), means)
            distances = np.sqrt(gate) * np.hypot(means - mean[:, None], spreads)
            return np.column_stack([mean, np.sqrt(np.vecdot(distances, distances))])

        mean, std = self._each(len(inputs), 2, moments).T.copy()
        return mean, std

    def predict(self, X: ArrayLike, return_std: bool = False) -> Vector | tuple[Vector, Vector]:
        """Return the mean of y, and perhaps its standard deviation, noise included."""
        moments = self._moments(X, noise=True)
        return moments if return_std else moments[0]

    def predict_latent(self, X: ArrayLike) -> tuple[Vector, Vector]:
        """Return the mean and sd of the chosen expert's line, without its noise."""
        return self._moments(X, noise=False)

    def predict_distribution(self, X: ArrayLike) -> Predictive:
        """Return each row's mixture of Gaussians."""
        n_rows = len(inputs := self._inputs(X))
        size = 4 * n_rows * len(self.coef_)
        require_memory(size, f"{n_rows:,} distributions", "Ask for fewer at a time.")
        logs, means = self._parts(inputs)
        return MixturePredictive(np.exp(logs), stats.norm, means, np.sqrt(self.noise_variance_))

    def _given(self, rows: Rows) -> tuple[Matrix, Vector]:
        """The experts' probabilities given y where it is known, and y's log density."""
        logs, means = self._parts(rows.X)
        spreads = np.sqrt(self.noise_variance_)
        require_near("y", rows.y, self.weights_ @ means.T, spreads.max())
        own = stats.norm.logpdf(rows.y[:, None], means, spreads)
        return normalised(logs + np.where(np.isnan(own), 0.0, own))

    def predict_gate(self, X: ArrayLike, y: MaybeArray = None) -> Matrix:
        """Return each expert's probability given a row's inputs, and its y where that is known."""
        check_is_fitted(self)
        if y is None:
            n_rows = len(inputs := self._inputs(X))
            return self._each(
                n_rows, len(self.coef_), lambda at: np.exp(self._parts(inputs[at])[0])
            )
        rows = self._rows(X, y, None, reset=False)
        return self._each(len(rows), len(self.coef_), lambda at: self._given(rows[at])[0])

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: MaybeArray = None
    ) -> float:
        """Return the total log density of the known targets."""
        check_is_fitted(self)
        rows = self._rows(X, y, sample_weight, reset=False)
        logs = self._each(len(rows), 1, lambda at: self._given(rows[at])[1][:, None])
        return weighted_sum(logs[:, 0], rows.weight)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: MaybeArray = None) -> float:
        """Return the R² of :meth:`predict` on the known targets."""
        predicted, rows = self.predict(X), self._rows(X, y, sample_weight, reset=False)
        kept = rows_that_count(rows)
        return float(r2_score(rows.y[kept], predicted[kept], sample_weight=rows.weight[kept]))

    def sample(self, X: ArrayLike, *, random_state: Seed = None) -> tuple[Vector, Indices]:
        """Draw a target for each row, and return them and their experts."""
        inputs = self._inputs(X)
        generator = generator_for(self, random_state)
        targets, experts = np.empty(len(inputs)), np.empty(len(inputs), np.intp)
        for at in blocks(len(inputs), BLOCK_ROWS):
            logs, means = self._parts(inputs[at])
            experts[at] = picks = choose(np.exp(logs), generator.random(len(logs)))
            spreads = np.sqrt(self.noise_variance_[picks])
            targets[at] = generator.normal(means[np.arange(len(picks)), picks], spreads)
        return targets, experts
