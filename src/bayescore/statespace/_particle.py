"""The bootstrap particle filter, and paths drawn backward through its particles."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, check_count, check_number, generator_for
from bayescore.inference._resampling import resample
from bayescore.inference._sequences import ImpossibleSequenceError
from bayescore.mcmc import SamplingWarning
from bayescore.statespace._functions import Function, Series, as_series
from bayescore.statespace._genealogy import Genealogy
from bayescore.statespace._particle_model import ParticleModel

_CANDIDATES = 16  # among which a path chooses its previous state
_FEWEST_EFFECTIVE = 5


@dataclass(frozen=True, eq=False)
class ParticleStates:
    """What a particle filter makes of the states.

    Attributes
    ----------
    means : array of shape (n_rows, n_states)
    covariances : array of shape (n_rows, n_states, n_states)
    log_likelihood : float
        The log evidence, log p(X). Its exponential is an unbiased estimate.
    standard_error : float
        The Monte Carlo error of ``log_likelihood``.
    effective_sizes : array of shape (n_rows,)
        How many particles the filter's weights count as, after each row.
    """

    means: Matrix = field(repr=False)
    covariances: Matrix = field(repr=False)
    log_likelihood: float
    standard_error: float
    effective_sizes: Vector = field(repr=False)


class _Cloud(NamedTuple):
    """The particles after a row. ``parents`` is None if each came from its own place."""

    row: int
    states: Matrix
    weights: Vector
    parents: Indices | None


class _Run:
    """One call's passes over the sequences, and what they add up to."""

    def __init__(self, options: "ParticleFilter", series: Series, random_state: Seed) -> None:
        self.model, self.series = options._model(), series
        self.model.match(series)
        self.n, self.threshold = options.n_particles, options.resample_threshold
        self.generator = generator_for(options, random_state)
        self.log_likelihood, self.variance = 0.0, 0.0
        self.sizes = np.full(len(series.values), np.inf)
        self.coalesced = False

    def forward(self, rows: range, progress: Progress) -> Iterator[_Cloud]:
        n, model, series, generator = self.n, self.model, self.series, self.generator
        even = np.full(n, -math.log(n))
        logs, weights, genealogy = even, np.exp(even), Genealogy(n)
        states, parents = model.start(n, generator), None
        for row in rows:
            if row > rows.start:
                parents = None
                if self.sizes[row - 1] < self.threshold * n:
                    parents = resample(logs[None], generator)
                    genealogy.resampled(weights, parents)
                    states, logs = states.take(parents, axis=0), even
                states = model.move(states, series, row, generator)
            if not series.blank[row]:
                logs = logs + model.weigh(states, series, row)
            if (top := logs.max()) == -np.inf:
                raise ImpossibleSequenceError(
                    f"{series.where(row).capitalize()} of X is impossible for all {n:,} particles. "
                    "Make it NaN if it is wrong, widen the noise, or raise n_particles."
                )
            logs = logs - top
            weights = np.exp(logs)
            weights /= (total := weights.sum())
            logs -= math.log(total)
            self.log_likelihood += float(top) + math.log(total)
            self.sizes[row] = 1 / (weights @ weights)
            progress.advance(1)
            yield _Cloud(row, states, weights, parents)
        self.variance += genealogy.variance(weights)

    def _drawn(self, weights: Vector, size: int) -> Indices:
        """Independent draws. Shuffled counts are cheaper than a search for each."""
        drawn = np.repeat(np.arange(self.n), self.generator.multinomial(size, weights))
        self.generator.shuffle(drawn)
        return drawn

    def _reconsidered(self, cloud: _Cloud, ancestors: Indices, following: Matrix) -> Indices:
        """Choose among the ancestor and draws from the filter, by the density of the next state.

        The ancestor is a draw from the backward kernel, which this choice leaves invariant. So a
        step costs a path a few densities, and not one for every particle.
        """
        n_paths = len(ancestors)
        others = self._drawn(cloud.weights, (_CANDIDATES - 1) * n_paths)
        candidates = np.concatenate([ancestors, others]).reshape(_CANDIDATES, n_paths)
        logs = self.model.link(following, cloud.states, candidates, self.series, cloud.row + 1)
        if logs[0].min() == -np.inf:
            raise ValueError(
                "transition_log_density is -inf for a move that the model made into "
                f"{self.series.where(cloud.row + 1)}. It must be the density of the transition."
            )
        sums = np.exp(logs - logs.max(axis=0)).cumsum(axis=0)
        chosen = (sums[:-1] <= self.generator.random(n_paths) * sums[-1]).sum(axis=0)
        return candidates[chosen, np.arange(n_paths)]

    def backward(self, rows: range, n_paths: int, progress: Progress) -> Iterator[_Cloud]:
        """Filter a sequence, and give the paths' states from its last row to its first."""
        clouds: list[_Cloud] = []
        for cloud in self.forward(rows, progress):
            if not clouds:
                require_memory(
                    len(rows) * (cloud.states.size + 2 * self.n + 100)
                    + 3 * _CANDIDATES * n_paths * (cloud.states.shape[1] + 1),
                    f"Keeping {self.n:,} particles for {len(rows):,} steps",
                    "Lower n_particles, or use filter.",
                )
            clouds.append(cloud)
        cloud, even = clouds.pop(), np.full(n_paths, 1 / n_paths)
        chosen = self._drawn(cloud.weights, n_paths)
        at_end = len(np.unique(chosen))
        while True:
            states = cloud.states.take(chosen, axis=0)
            progress.advance(1)
            yield _Cloud(cloud.row, states, even, None)
            if not clouds:
                break
            chosen = chosen if cloud.parents is None else cloud.parents[chosen]
            cloud = clouds.pop()
            if self.model.has_density:
                chosen = self._reconsidered(cloud, chosen, states)
        self.coalesced |= len(np.unique(chosen)) < min(at_end / 4, 20)

    def estimates(self, clouds: Iterator[_Cloud]) -> ParticleStates:
        n_rows, means, covariances = len(self.sizes), np.empty(0), np.empty(0)
        for row, states, weights, _ in clouds:
            if not len(means):
                d = states.shape[1]
                require_memory(n_rows * d * (d + 1), f"A result for {n_rows:,} rows", "Split X.")
                means, covariances = np.empty((n_rows, d)), np.empty((n_rows, d, d))
            # Subtract first: the weights add up to 1 only to rounding.
            origin = states[weights.argmax()]
            gaps = states - origin
            shift = weights @ gaps
            means[row], gaps = origin + shift, (gaps - shift) * np.sqrt(weights)[:, None]
            if not np.abs(gaps).max() < 1e150:
                raise ValueError(
                    f"The covariance overflows at {self.series.where(row)}: the particles have "
                    "diverged. Check the transition."
                )
            covariances[row] = gaps.T @ gaps
        error = math.sqrt(self.variance)
        return ParticleStates(means, covariances, self.log_likelihood, error, self.sizes)

    def warn(self) -> None:
        """For a public method to call itself, so that the warning points at the user's line."""
        if len(few := np.flatnonzero(self.sizes < min(_FEWEST_EFFECTIVE, self.n / 4))):
            worst = int(self.sizes.argmin())
            warnings.warn(
                f"The weights collapsed at {len(few):,} of {len(self.sizes):,} rows: at "
                f"{self.series.where(worst)}, {self.n:,} particles count as only "
                f"{self.sizes[worst]:.1f}. The estimates are then poor, the likelihood too low and "
                "its error too small. Raise n_particles, or check the noise and that row.",
                SamplingWarning,
                stacklevel=3,
            )
        elif self.coalesced:
            remedy = (
                "Raise n_particles."
                if self.model.has_density
                else "Give transition_log_density, or a positive definite transition_covariance."
            )
            warnings.warn(
                "The paths go back to only a few particles, so they understate the spread of the "
                f"early states. {remedy}",
                SamplingWarning,
                stacklevel=3,
            )


@dataclass(eq=False)
class ParticleFilter:
    """Sequential Monte Carlo for ``z[t] ~ p(z | z[t-1])`` and ``X[t] ~ p(x | z[t])``.

    The start, the transition and the observation are each either Gaussian or the user's own.
    Every function takes ``states``, of shape (n, n_states), and answers for each of them. If a
    method is given ``covariates``, each but ``sample_initial`` gets their row as a last argument.

    Parameters
    ----------
    transition, observation : callable, optional
        ``f(states)`` gives the mean of the next state, or of the row.
    transition_covariance, observation_covariance : array, optional
        Of the Gaussian noise about those means.
    initial_mean, initial_covariance : array, optional
        Of the state at the first row.
    sample_initial : callable, optional
        ``f(n, generator)`` draws the states at the first row.
    sample_transition : callable, optional
        ``f(states, generator)`` draws the next states.
    transition_log_density : callable, optional
        ``f(next_states, states)``, pair by pair, for ``sample_transition``. With it, sampled paths
        do not merge into a few.
    observation_log_density : callable, optional
        ``f(row, states)``. The row may hold NaN; one that is all NaN is skipped.
    n_particles : int
    resample_threshold : float
        Resample when the weights count as less than this share of the particles.
    random_state : int or NumPy generator, optional
    verbose : bool
        Show a progress bar.
    """

    transition: Function | None = None
    observation: Function | None = None
    _: KW_ONLY
    transition_covariance: MaybeArray = None
    observation_covariance: MaybeArray = None
    initial_mean: MaybeArray = None
    initial_covariance: MaybeArray = None
    sample_initial: Function | None = None
    sample_transition: Function | None = None
    transition_log_density: Function | None = None
    observation_log_density: Function | None = None
    n_particles: int = 1000
    resample_threshold: float = 0.5
    random_state: Seed = None
    verbose: bool = False

    def __post_init__(self) -> None:
        self._model()

    def _model(self) -> ParticleModel:
        n = check_count("n_particles", self.n_particles, 2)
        require_memory(20 * n, f"A filter of {n:,} particles", "Lower n_particles.")
        if check_number("resample_threshold", self.resample_threshold, zero=True) > 1:
            raise ValueError(
                f"resample_threshold must be a share from 0 to 1; got {self.resample_threshold!r}."
            )
        return ParticleModel(self)

    def filter(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> ParticleStates:
        """Return each state's moments given the rows up to it, and the log likelihood.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns), or (n_rows,)
            One row a step. NaN is a missing cell.
        lengths : array of int, optional
            The lengths of the sequences that are stacked in X. The default is one sequence.
        covariates : array or data frame of shape (n_rows, n_covariates), optional
            Known inputs. Row t acts on the move into step t, and on ``X[t]``.
        """
        run = _Run(self, as_series(X, lengths, covariates), None)
        with Progress(self.verbose, len(run.sizes)) as progress:
            result = run.estimates(
                cloud for rows in run.series.sequences for cloud in run.forward(rows, progress)
            )
        run.warn()
        return result

    def smooth(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> ParticleStates:
        """Return each state's moments given its whole sequence, from ``n_particles`` paths."""
        run = _Run(self, as_series(X, lengths, covariates), None)
        with Progress(self.verbose, 2 * len(run.sizes)) as progress:
            result = run.estimates(
                cloud
                for rows in run.series.sequences
                for cloud in run.backward(rows, run.n, progress)
            )
        run.warn()
        return result

    def log_likelihood(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> float:
        """Return the estimate of log p(X), which is -inf if no particle can explain a row."""
        run = _Run(self, as_series(X, lengths, covariates), None)
        with Progress(self.verbose, len(run.sizes)) as progress:
            try:
                for rows in run.series.sequences:
                    for _ in run.forward(rows, progress):
                        pass
            except ImpossibleSequenceError:
                return -math.inf
        run.warn()
        return run.log_likelihood

    def sample_paths(
        self,
        X: ArrayLike,
        *,
        n_draws: int = 1,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
        random_state: Seed = None,
    ) -> Matrix:
        """Draw paths of states given the rows, of shape (n_draws, n_rows, n_states)."""
        run = _Run(self, as_series(X, lengths, covariates), random_state)
        n_paths, n_rows, paths = check_count("n_draws", n_draws), len(run.sizes), np.empty(0)
        job = f"Drawing {n_paths:,} paths", "Draw fewer at a time."
        require_memory(n_paths * (n_rows + 4 * _CANDIDATES), *job)
        with Progress(self.verbose, 2 * n_rows) as progress:
            for rows in run.series.sequences:
                for row, states, *_ in run.backward(rows, n_paths, progress):
                    if not len(paths):
                        require_memory(n_rows * states.size, *job)
                        paths = np.empty((n_paths, n_rows, states.shape[1]))
                    paths[:, row] = states
        run.warn()
        return paths
