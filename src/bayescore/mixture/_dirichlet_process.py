"""A mixture of as many Gaussians as the data call for."""

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from bayescore._core.arrays import Indices, Matrix, MaybeArray
from bayescore._core.estimator import all_or_nothing
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, as_generator, check_count, check_number
from bayescore._core.workers import Workers, workers
from bayescore.distributions._covariance import positive_definite
from bayescore.distributions._family import Setting
from bayescore.inference._table import Table, check_table
from bayescore.mcmc import Trace
from bayescore.mcmc._diagnostics import rhat
from bayescore.mcmc._pace import Pace
from bayescore.mixture._bulk import tamed
from bayescore.mixture._cluster_prior import learned
from bayescore.mixture._degeneracies import degeneracies
from bayescore.mixture._partitions import Problem, State, central_clusters, log_evidence, sample
from bayescore.mixture._process_queries import ProcessQueries

_POPULATIONS, _EVIDENCE_CELLS, _WORST_RHAT = 8, 5000, 1.1


@dataclass(eq=False, repr=False, kw_only=True)
class DirichletProcessMixture(ProcessQueries):
    """Gaussian clusters under a Dirichlet process, by collapsed Gibbs with splits and merges.

    The options and attributes are described in docs/dirichlet-process.md.

    Parameters
    ----------
    concentration : float, optional
        By default it is learned.
    concentration_prior : (float, float)
        The shape and rate of the gamma prior under which it is learned.
    means_prior, means_weight, covariances_prior, dof_prior : optional
        A normal-inverse-Wishart prior, as for GaussianMixture. It is learned unless one of the
        last three is given.
    n_draws, n_warmup, n_chains : int
        The sweeps that each chain records, and discards first.
    n_averaged : int
        How many partitions the predictions average, in equal shares from the chains.
    n_particles : int, optional
        For each of eight estimates of the evidence. The default is 32 up to 5,000 cells, then 0.
    """

    concentration: float | None = None
    concentration_prior: tuple[float, float] = (1.0, 1.0)
    means_prior: MaybeArray = None
    means_weight: float | None = None
    covariances_prior: MaybeArray = None
    dof_prior: float | None = None
    n_draws: int = 500
    n_warmup: int = 200
    n_chains: int = 4
    n_averaged: int = 100
    n_particles: int | None = None
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    def _rows(self, table: Table, generator: np.random.Generator) -> Matrix:
        """A row for each occurrence, in an order that does not depend on the user's."""
        values, weight = table.block(slice(None)).floats(), table.weights(slice(None))
        if weight is not None and (broken := weight % 1 > 0).any():
            row = table.row_number(int(broken.argmax()))
            raise ValueError(
                "sample_weight must hold whole numbers, as each occurrence of a row joins a "
                f"cluster; got {weight[broken][0]} at row {row}."
            )
        n_states, d = (self._n_kept() + 8) * self.n_chains, table.n_columns
        size = table.total_weight * (n_states * (1 + table.has_gaps * d) + 4 * d)
        require_memory(
            size + 4 * n_states * d**2,
            f"Sampling {table.total_weight:,.0f} rows of {d:,} columns",
            "Lower n_averaged or n_chains, or use BayesianGaussianMixture.",
        )
        order = np.lexsort(values.T)
        order = order if weight is None else order.repeat(weight[order].astype(np.intp))
        return values[generator.permutation(order)]

    def _n_kept(self) -> int:
        """The partitions that each chain keeps."""
        return min(-(-self.n_averaged // self.n_chains), self.n_draws)

    def _learns_prior(self) -> bool:
        return all(v is None for v in (self.means_weight, self.covariances_prior, self.dof_prior))

    def _problem(self, rows: Matrix, names: Any, check: Callable[[], None]) -> Problem:
        """Under the prior that is given, or else a first guess at it."""
        columns, width = Table(tamed(rows), 1, names=names).columns(), rows.shape[1]
        given = Setting(priors={k: v for k, v in vars(self).items() if v is not None})
        scale = given.prior("covariances_prior", np.diag(columns.variance / 10), (width, width))
        if self.covariances_prior is not None and np.ndim(self.covariances_prior) < 2:
            scale = scale * np.eye(width)
        # A constant is likelier in one large cluster than in two, and would merge them.
        used = np.nanmax(rows, axis=0) > np.nanmin(rows, axis=0)
        used |= self.covariances_prior is not None or not used.any()
        scale, d = (
            positive_definite("covariances_prior", scale)[np.ix_(used, used)],
            int(used.sum()),
        )
        origin = given.prior("means_prior", columns.mean, (width,))
        self._origin = np.where(used, origin, columns.mean)
        self._used, self._units = np.flatnonzero(used), np.sqrt(np.diag(scale))
        prior = (
            np.asarray(np.linalg.cholesky(scale / self._units / self._units[:, None]), np.float64),
            float(given.prior("means_weight", 0.05, (), above=0)),
            float(given.prior("dof_prior", d + 2, (), above=d - 1)),
        )
        shape, rate = given.prior("concentration_prior", 1.0, (2,), above=0)
        alpha = shape / rate
        if self.concentration is not None:
            alpha, shape = check_number("concentration", self.concentration), 0.0
        return Problem(self._scaled(rows), *prior, alpha, shape, rate, check)

    def fit(self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None) -> Self:
        """Sample the partitions of X, in which NaN is a missing cell. Weights are whole numbers."""
        for name in ("n_chains", "n_averaged"):
            check_count(name, getattr(self, name))
        n_sweeps = check_count("n_draws", self.n_draws, 4)
        n_sweeps += check_count("n_warmup", self.n_warmup, 0)
        size = 16 * self.n_chains * n_sweeps
        require_memory(size, f"A record of {n_sweeps:,} sweeps", "Lower n_draws or n_chains.")
        if self.n_particles is not None:
            check_count("n_particles", self.n_particles, 0)
        generator, stopped = as_generator(self.random_state), threading.Event()
        with all_or_nothing(self), workers(self.n_jobs) as pool:
            table = check_table(self, X, 1, sample_weight, reset=True).informative()
            pace = Pace(Progress(False), stopped, 1)
            problem = self._problem(self._rows(table, generator), table.names, pace.check)
            seeds = np.random.default_rng(generator.integers(2**63, size=2))
            lengths = self.n_warmup, self.n_draws, self._n_kept()
            try:
                if self._learns_prior():
                    problem = learned(problem, seeds, pool)
                self._prior = problem.factor, float(problem.weight), float(problem.dof)
                streams = seeds.spawn(self.n_chains)
                records, states = sample(problem, streams, *lengths, self.n_jobs, self.verbose)
                self._weigh_evidence(problem, seeds, pool)
            finally:
                stopped.set()
            self._keep(states, central_clusters(problem, states, seeds), len(problem.x))
            worst = self._record(records)
            self.data_fingerprint_ = table.fingerprint()
            self._shared_fingerprint = table.shared_fingerprint()
            self.labels_ = self.predict(X)
        if not self.converged_:
            warnings.warn(
                f"DirichletProcessMixture's chains disagree: R-hat is {worst:.2f}. Raise n_warmup "
                "and n_draws, and see trace_.summary().",
                ConvergenceWarning,
                stacklevel=2,
            )
        for message in degeneracies(table, self._used, self.labels_):
            warnings.warn(message, UserWarning, stacklevel=2)
        return self

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None
    ) -> Indices:
        """Fit, and return ``labels_``."""
        return self.fit(X, y, sample_weight).labels_

    def _weigh_evidence(self, problem: Problem, seeds: np.random.Generator, pool: Workers) -> None:
        self.log_evidence_: float | None = None
        self.log_evidence_error_: float | None = None
        n = 32 * (problem.x.size <= _EVIDENCE_CELLS)
        if not (n := n if self.n_particles is None else self.n_particles):
            self.evidence_kind_ = "none: set n_particles above 0 to estimate it"
            return
        size = n * pool.count * (problem.x.size + 2 * len(problem.x) + 1000)
        require_memory(size, f"{n:,} particles", "Lower n_particles.")
        streams = seeds.spawn(_POPULATIONS)
        logs = np.array(list(pool.map(lambda own: log_evidence(problem, own, n), streams)))
        if not (spread := logs.std(ddof=1)) < 3:
            self.evidence_kind_ = f"none: estimates differ by {spread:.1f} nats; raise n_particles"
            return
        jacobian = (~np.isnan(problem.x)).sum(axis=0) @ np.log(self._units)
        self.log_evidence_ = float(logsumexp(logs) - np.log(_POPULATIONS) - jacobian)
        # The weights' own spread has a ceiling, so it hides a large error that the logs' shows.
        self.log_evidence_error_ = float(np.sqrt(np.log1p(np.expm1(spread**2) / _POPULATIONS)))
        self.evidence_kind_ = "Monte Carlo"

    def _keep(self, states: list[State], central: Matrix, n: int) -> None:
        (factor, weight, dof), d = self._prior, len(self._used)
        new = np.concatenate([[0, np.log(np.diag(factor)).sum()], np.zeros(d), factor.ravel()])
        shares = [state.clusters[:, 0] / (n + state.concentration) for state in states]
        unseen = sum(state.concentration / (n + state.concentration) for state in states)
        self._clusters = np.vstack([*(state.clusters for state in states), new])
        self._weights = np.append(np.concatenate(shares), unseen) / len(states)
        self._central, counts = central, central[:, 0]
        self.n_components_, self.weights_ = len(central), counts / n
        self.means_ = self._origin + self._widened(central[:, 2 : 2 + d])
        roots = self._widened(central[:, 2 + d :].reshape(-1, d, d).mT)
        self.covariances_ = roots.mT @ roots / (dof + counts)[:, None, None]
        root = self._widened(factor.T)
        self.covariances_prior_, self.means_weight_, self.dof_prior_ = root.T @ root, weight, dof

    def _record(self, records: Matrix) -> float:
        draws = records[:, self.n_warmup :].copy()
        self.history_ = records[:, :, 2] - self._central[:, 0].sum() * np.log(self._units).sum()
        draws[:, :, 2] = self.history_[:, self.n_warmup :]
        self.trace_ = Trace(draws, ["n_clusters", "concentration", "log_joint"])
        self.trace_._may_rest = ["n_clusters", "concentration"]
        counts = np.bincount(draws[:, :, 0].astype(np.intp).ravel())
        self.n_clusters_probabilities_ = counts / counts.sum()
        self.concentration_ = float(self.concentration or draws[:, :, 1].mean())
        # Rounding alone must not tell apart chains that rest in one partition.
        series = draws[:, :, 0], draws[:, :, 1], draws[:, :, 2].round(4)
        worst = float(np.fmax.reduce([rhat(each) for each in series], initial=1.0))
        self.converged_ = worst <= _WORST_RHAT
        return worst
