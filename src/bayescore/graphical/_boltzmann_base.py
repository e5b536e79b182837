"""What the two Boltzmann machines share: fitting, log Z, scores and samples."""

import hashlib
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import (
    Seed,
    as_generator,
    check_choice,
    check_count,
    check_number,
    generator_for,
    per_row,
    row_weights,
)
from bayescore._core.workers import Workers, workers
from bayescore.evidence._result import effective_size
from bayescore.graphical import _boltzmann_partition as partition
from bayescore.graphical._answers import LogPartition
from bayescore.graphical._boltzmann_energies import Energy, Generator
from bayescore.graphical._boltzmann_learning import Learner, learn, monitor, shortfall, smoothed
from bayescore.graphical._boltzmann_rows import (
    Patterns,
    fingerprint,
    packed_rows,
    pieces,
    unpacked,
)
from bayescore.inference._resampling import resample
from bayescore.mcmc import SamplingWarning

_LANDMARKS = 128  # rows of the data, and as many chains, that annealing is told of
_DRAWS = 2000  # exact ones, to check a fit by


@dataclass(eq=False, repr=False, kw_only=True)
class BaseBoltzmann(DensityMixin, BaseEstimator, ABC):
    n_steps: int = 1
    persistent: bool = True
    batch_size: int = 100
    learning_rate: float | None = None
    prior_variance: float = 1.0
    binarize: float | None = None
    max_iter: int = 200
    tol: float = 2e-4
    n_particles: int = 256
    n_temperatures: int = 2000
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    @abstractmethod
    def _shape(self) -> tuple[int, int]:
        """Of the weights that the options ask for."""

    @abstractmethod
    def _start(self, means: Vector, generator: Generator) -> Energy: ...

    @abstractmethod
    def _energy(self) -> Energy: ...

    @abstractmethod
    def _set_energy(self, energy: Any) -> None: ...

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_seed")

    def _check_options(self) -> None:
        for name in ("n_steps", "max_iter", "n_temperatures"):
            check_count(name, getattr(self, name))
        for name in ("batch_size", "n_particles"):
            check_count(name, getattr(self, name), 2)
        for name in ("persistent", "warm_start"):
            check_choice(name, getattr(self, name), (True, False))
        if self.learning_rate is not None and check_number("learning_rate", self.learning_rate) > 1:
            raise ValueError(f"learning_rate must be at most 1; got {self.learning_rate}.")
        check_number("prior_variance", self.prior_variance)
        check_number("tol", self.tol, zero=True)

    def _adopt(self, energy: Energy) -> Self:
        """Take these parameters, with no record of learning."""
        self._set_energy(energy)
        self._learner: dict[str, Any] | None = None
        self._partition: dict[str, Any] | None = None
        self.n_features_in_ = len(energy.biases)
        self._landmarks = np.zeros((0, self.n_features_in_), bool)
        self.history_, self.n_iter_, self.converged_ = np.zeros(0), 0, False
        self.log_evidence_: float | None = None
        self.log_evidence_error_: float | None = None
        self.data_fingerprint_: str | None = None
        self.evidence_kind_ = "none: the parameters were given"
        self._seed = int(as_generator(self.random_state).integers(2**63))
        return self

    def _keep(self, energy: Energy, learner: Learner, data: Patterns, history: list[float]) -> None:
        self._adopt(energy)
        rows = data.rows(data.pick(_LANDMARKS, learner.generator))
        chains = rows[:0] if learner.chains is None else learner.chains
        chains = learner.generator.permutation(chains)[:_LANDMARKS]
        self._landmarks = np.vstack([energy.sweeps(rows, 1, learner.generator), chains]) > 0
        self._learner = vars(learner)
        self.history_, self.n_iter_ = np.array(history), len(history)

    def _begin(self, data: Patterns, *, warm: bool) -> tuple[Learner, Energy, float]:
        """A new learner, its start and its rate."""
        rows, columns = shape = self._shape()
        size = 10 * rows * columns + 8 * self.batch_size * (rows + columns)
        job = f"Learning {rows:,} by {columns:,} weights in batches of {self.batch_size:,}"
        require_memory(size, job, "Use fewer units, or a lower batch_size.")
        # A stream of its own, so that a generator in the options is not part of the state.
        generator = np.random.default_rng(as_generator(self.random_state).integers(2**63, size=2))
        start = self._energy() if warm else self._start(smoothed(data.means, data.total), generator)
        if start.weights.shape != shape:
            raise ValueError(
                f"The options ask for weights of shape {shape}, and those to go on from have "
                f"shape {start.weights.shape}. Call fit with warm_start=False."
            )
        if self.prior_variance * data.total < 1e-100:
            raise ValueError(
                f"prior_variance={self.prior_variance:g} is too small for rows of total weight "
                f"{data.total:g}. Raise it or sample_weight."
            )
        rate = self.learning_rate or min(0.05, 0.25 / math.sqrt(max(shape)))
        return Learner(generator, data.means, data.total), start, rate

    def _assess(self, data: Patterns, pool: Workers) -> str | None:
        """Set the evidence, and return what shows the fit to be poor, if anything does."""
        energy, exact = self._energy(), partition.is_small(self._energy())
        found, draws, logs = self._estimate(exact, pool)
        if exact:
            generator = np.random.default_rng(self._seed)
            draws, logs = partition.exact_samples(energy, _DRAWS, generator, pool), np.zeros(_DRAWS)
        if not found.trusted:
            self.evidence_kind_ = "none: log Z is too uncertain; raise n_temperatures and refit"
            return None
        score = data.mean_of(energy.log_weights, max(energy.weights.shape)) - found.value
        self.log_evidence_ = data.total * score - energy.n_free() * math.log(data.total) / 2
        self.log_evidence_error_, self.evidence_kind_ = data.total * found.standard_error, "BIC"
        means, n_draws = softmax(logs) @ draws, effective_size(logs)[0]
        return shortfall(data, score + 4 * found.standard_error, means, n_draws)

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the weights. ``sample_weight`` says how many times each row was seen."""
        self._check_options()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            packed = packed_rows(self, X, reset=not warm)
            given = packed, row_weights(sample_weight, len(packed)), self.n_features_in_
            data = Patterns.of(*given)
            learner, start, rate = self._begin(data, warm=warm)
            digest = pool.later(lambda: fingerprint(*given))
            energy, history, settled = learn(learner, start, data, rate, self, progress.step)
            self._keep(energy, learner, data, history)
            fault, self.data_fingerprint_ = self._assess(data, pool), digest()
            fault = fault if settled else None  # more rounds may mend it
            if history[-1] < 1.5 * max(history) - 0.01:
                fault = f"the pseudo-likelihood fell from {max(history):.3g} to {history[-1]:.3g}"
            self.converged_ = settled and fault is None
        if fault:
            remedy = (
                f"Lower learning_rate (now {rate:.2g})"
                if self.persistent
                else "Set persistent=True"
            )
            warnings.warn(
                f"{type(self).__name__} ended on a poor fit: {fault}. {remedy}, or raise n_steps.",
                ConvergenceWarning,
                stacklevel=2,
            )
        else:
            warn_unless_converged(self, "the pseudo-likelihood")
        return self

    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one update for each ``batch_size`` of these rows, which count as new data."""
        self._check_options()
        warm = self.__sklearn_is_fitted__()
        with all_or_nothing(self, adding=True), workers(1):
            packed = packed_rows(self, X, reset=not warm)
            data = Patterns.of(packed, row_weights(sample_weight, len(packed)), self.n_features_in_)
            learner, energy, rate = self._begin(data, warm=warm)
            if warm and self._learner is not None:
                learner = Learner(**deepcopy(self._learner))
                learner.count(data)
            for _ in range(math.ceil(data.n_rows / self.batch_size)):
                slowed = rate / math.sqrt(1 + learner.n_updates / 100)
                energy = learner.update(energy, data, slowed, self)
            value = monitor(data, learner.generator, 8 * data.n_rows)(energy)
            self._keep(energy, learner, data, [*(self.history_ if warm else ()), value])
            self.evidence_kind_ = "none: partial_fit does not keep the earlier rows"
        return self

    def _path(self) -> partition.Path:
        base = np.zeros(self.n_features_in_)
        if self._learner is not None:
            base = logit(smoothed(self._learner["means"], self._learner["total"]))
        return partition.Path(base, self._landmarks * 1.0, self.n_temperatures)

    def _key(self, exact: bool) -> str:
        """A digest of all that an estimate of log Z depends on."""
        sizes = b"exact" if exact else b"%d %d" % (self.n_particles, self.n_temperatures)
        digest = hashlib.sha256(sizes)
        for part in self._energy():
            digest.update(part.tobytes())
        return digest.hexdigest()

    def _estimate(self, exact: bool, pool: Workers) -> tuple[partition.Estimate, Matrix, Vector]:
        """Find log Z and keep it. Annealing gives its chains' ends and log weights too."""
        energy, generator = self._energy(), np.random.default_rng(self._seed)
        if exact:
            found = partition.exact_partition(energy, pool), np.zeros((0, 0)), np.zeros(0)
        else:
            found = partition.annealed(energy, self._path(), self.n_particles, generator, pool)
        self._partition = {"key": self._key(exact), **found[0]._asdict()}
        return found

    def _warn_of_annealing(self, result: str) -> None:
        warnings.warn(
            f"A few annealed chains hold most of the weight, so {result}. Raise n_temperatures "
            f"(now {self.n_temperatures:,}) with set_params.",
            SamplingWarning,
            stacklevel=3,
        )

    def log_partition(self, method: str = "auto") -> LogPartition:
        """Return log Z, as a float that also has a ``standard_error``.

        ``method`` is "exact", "annealed", or "auto", which is exact where that is quick.
        """
        check_is_fitted(self)
        check_choice("method", method, ("auto", "exact", "annealed"))
        self._check_options()
        exact = partition.is_small(self._energy()) if method == "auto" else method == "exact"
        if (known := self._partition) is None or known["key"] != self._key(exact):
            with workers(self.n_jobs) as pool:
                known = self._estimate(exact, pool)[0]._asdict()
        answer = LogPartition(known["value"])
        if not exact:
            answer.method, answer.kind = "annealed", "Monte Carlo"
            answer.standard_error, answer.converged = known["standard_error"], known["trusted"]
            answer.n_iter = self.n_temperatures
        if not answer.converged:
            self._warn_of_annealing("log Z may be too low and its error too small")
        return answer

    def _by_blocks(self, X: ArrayLike, function: Callable, shape: tuple[int, ...]) -> np.ndarray:
        packed = packed_rows(self, X, reset=False)
        job = f"The result for {len(packed):,} rows"
        require_memory(len(packed) * math.prod(shape), job, "Give them in parts.")
        result = np.empty((len(packed), *shape))

        def fill(rows: slice) -> None:
            result[rows] = function(unpacked(packed[rows], self.n_features_in_))

        with workers(self.n_jobs) as pool:
            pool.each(fill, pieces(len(packed), max(self._energy().weights.shape)))
        return result

    def score_samples(self, X: ArrayLike) -> Vector:
        """Return each row's log probability. All share the error of :meth:`log_partition`."""
        check_is_fitted(self)
        logs = self._by_blocks(X, self._energy().log_weights, ())
        return logs - self.log_partition()

    def log_likelihood(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Return the total log probability of the rows."""
        logs = self.score_samples(X)
        return float(logs @ per_row("sample_weight", sample_weight, len(logs), 1.0))

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean log probability of the rows."""
        logs = self.score_samples(X)
        return float(np.average(logs, weights=row_weights(sample_weight, len(logs))))

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Matrix:
        """Draw rows: exactly where log Z is exact, and otherwise by annealing and resampling."""
        check_is_fitted(self)
        self._check_options()
        count, energy = check_count("n_samples", n_samples), self._energy()
        generator = generator_for(self, random_state)
        require_memory(3 * count * self.n_features_in_, f"{count:,} samples", "Lower n_samples.")
        with workers(self.n_jobs) as pool:
            if partition.is_small(energy):
                return partition.exact_samples(energy, count, generator, pool)
            n_chains = max(count, self.n_particles)
            found, rows, logs = partition.annealed(energy, self._path(), n_chains, generator, pool)
            if not found.trusted:
                self._warn_of_annealing("the samples come from those few")
            picks = generator.permutation(resample(logs[None], generator))[:count]
            return partition.settled(energy, rows[picks], generator, pool)
