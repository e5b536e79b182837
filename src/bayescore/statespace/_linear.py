"""The linear Gaussian state-space model."""

import math
from collections.abc import Collection, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, MaybeArray, Vector
from bayescore._core.estimator import all_or_nothing
from bayescore._core.inputs import column_names
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, check_choice, check_count, check_number, column_label
from bayescore._core.workers import Workers, blocks, workers
from bayescore.distributions._moments import summarise
from bayescore.inference._em import best_of, keep_history, warn_of
from bayescore.inference._options import check_limits, fixed_names, starting_values
from bayescore.statespace._freedom import count_free
from bayescore.statespace._learning import EQUATIONS, Learner
from bayescore.statespace._queries import Queries
from bayescore.statespace._rows import Data, forget_names, keep_names, refuse_target
from bayescore.statespace._start import guess, lively_rows
from bayescore.statespace._system import AXES, REQUIRED, System, check_parameters


@dataclass(eq=False, repr=False)
class LinearGaussianSSM(Queries):
    """x[t] = A x[t-1] + B u[t] + b + N(0, Q), and row t = C x[t] + D u[t] + d + N(0, R).

    A, B, b and Q are ``transition_matrix``, ``_coef``, ``_offset`` and ``_covariance``, and C, D,
    d and R are those of ``observation``. u holds the covariates. The state at a sequence's first
    row is N(``initial_mean``, ``initial_covariance``). Any covariance may be singular. Matrices,
    offsets, Q and R may have a leading axis with an entry for each row, and are then not learned.

    Parameters
    ----------
    n_components : int, optional
        The size of the state. The default is that of the starting values, or else 1.
    *_init : array, optional
        Starting values, where a covariance may be given as its diagonal. A variance of zero stays
        zero. Covariates enter both equations, unless only one of B and D is given a value. An
        offset exists only if it is given one. But if C is given none, d exists, and so does b
        unless A is given and there is no B.
    fixed : list of str
        Parameters that keep their starting values, such as ``["observation_matrix"]``.
    transition_covariance_type, observation_covariance_type : "full" or "diag"
    variance_floor : float
        The least that R can become, relative to each column's variance.
    n_init : int
        How many starts to try, unless A, C, Q and R all have starting values.
    max_iter : int
        The most EM steps from each start.
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    warm_start : bool
        Go on from the fitted values, if there are any.
    random_state : int or NumPy generator, optional
        The default for the methods that draw. Fitting is not random.
    n_jobs : int, optional
        Threads, which share out whole sequences. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    transition_matrix_, ... : array
        Each parameter, or None for an offset or coefficients that the model lacks.
    history_, n_iter_, converged_
        ``history_`` has the log likelihood at the start and after each step of the run that won.
    log_evidence_, evidence_kind_
        "BIC", or "exact" if nothing was learned.
    """

    n_components: int | None = None
    _: KW_ONLY
    transition_matrix_init: MaybeArray = None
    observation_matrix_init: MaybeArray = None
    transition_covariance_init: MaybeArray = None
    observation_covariance_init: MaybeArray = None
    initial_mean_init: MaybeArray = None
    initial_covariance_init: MaybeArray = None
    transition_offset_init: MaybeArray = None
    observation_offset_init: MaybeArray = None
    transition_coef_init: MaybeArray = None
    observation_coef_init: MaybeArray = None
    fixed: Collection[str] = ()
    transition_covariance_type: str = "full"
    observation_covariance_type: str = "full"
    variance_floor: float = 1e-12
    n_init: int = 4
    max_iter: int = 500
    tol: float = 1e-3
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    @classmethod
    def from_parameters(
        cls,
        *,
        transition_matrix: ArrayLike,
        observation_matrix: ArrayLike,
        transition_covariance: ArrayLike,
        observation_covariance: ArrayLike,
        initial_mean: ArrayLike,
        initial_covariance: ArrayLike,
        transition_offset: MaybeArray = None,
        observation_offset: MaybeArray = None,
        transition_coef: MaybeArray = None,
        observation_coef: MaybeArray = None,
        **options: Any,
    ) -> Self:
        """Return a model that is ready to use. With ``warm_start=True``, fit goes on from it."""
        system = System(locals())
        self = cls(**{"n_components": system.n_states, **options})
        if self.n_components not in (None, system.n_states):
            raise ValueError(
                f"n_components is {self.n_components!r}, but the parameters are for "
                f"{system.n_states} states. Leave it out."
            )
        self._adopt(system)
        return self

    def _adopt(self, system: System) -> None:
        for name in AXES:
            setattr(self, f"{name}_", system.parameters.get(name))
        self.n_features_in_ = system.n_columns

    def _starts(self, data: Data, warm: bool, names: Any, pool: Workers) -> Iterator[Learner]:
        fixed = fixed_names(self.fixed, AXES)
        values = starting_values(self, AXES, warm, optional=AXES.keys() - REQUIRED)
        p, k = data.values.shape[1], data.covariates.shape[1]
        sizes = {"p": p, "k": k}
        if self.n_components is not None:
            sizes["n"] = check_count("n_components", self.n_components)
        given, n = check_parameters(values, sizes), sizes.get("n", 1)
        require_memory(
            30 * (n + p) ** 2, f"A model of {n:,} states and {p:,} columns", "Use fewer."
        )
        columns = summarise(
            map(data.floats, blocks(len(data.values), 2**14)),
            lambda j: column_label(j, names),
            borrow=False,
        )
        floor = np.sqrt(check_number("variance_floor", self.variance_floor) * columns.variance)
        fitted = warm and hasattr(self, "history_") and "initial_covariance" not in fixed
        if fitted and self.data_fingerprint_ != data.fingerprint():
            # One sequence shrinks the first state's variance to nothing, and EM could not move it.
            first, noise = given["initial_covariance"], given["transition_covariance"]
            noise = np.diag(noise.reshape(-1, n, n).mean(axis=0))
            given["initial_covariance"] = first + np.diag(noise * (np.diag(first) > 0))
        if "t" not in sizes:
            data = data.trimmed()  # padding would hold every step back
        rows = None if set(REQUIRED) <= set(given) else lively_rows(data)
        for attempt in range(1 if set(REQUIRED[2:]) <= set(given) else self.n_init):
            start = {} if rows is None else guess(rows, columns, n, given, attempt)
            if k and not any(name.endswith("coef") for name in given):
                start["transition_coef"] = np.zeros((n, k))
                start["observation_coef"] = np.zeros((p, k))
            driven = "transition_coef" in start | given
            if "observation_offset" in start and (driven or "transition_matrix" not in given):
                # Without it, EM is slow to find the state's resting point, and the fit would
                # depend on where the covariates have their zero.
                start["transition_offset"] = np.zeros(n)
            start = {name: value for name, value in start.items() if name not in fixed} | given
            yield self._learner(start, fixed, data, pool, floor)

    def _learner(
        self, start: dict[str, Matrix], fixed: list[str], data: Data, pool: Workers, floor: Vector
    ) -> Learner:
        diagonal = {}
        for part in ("transition", "observation"):
            name = f"{part}_covariance"
            check_choice(f"{name}_type", kind := getattr(self, f"{name}_type"), ("full", "diag"))
            diagonal[part] = kind == "diag"
            if diagonal[part] and name not in fixed and start[name].ndim == 2:
                start[name] = np.diag(np.diag(start[name]))
        system = System(start)
        learned = [name for name in start if name not in fixed and not system.varies(name)]
        for *coefficients, covariance in EQUATIONS.values():
            if system.varies(covariance) and (both := sorted(set(coefficients) & set(learned))):
                raise ValueError(f"{covariance} varies in time, so fixed must list {both}.")
        return Learner(system, data, pool, learned, diagonal, floor)

    def fit(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Self:
        """Learn the parameters that are not ``fixed`` by EM, and keep the best of the starts.

        X has one row a step, with NaN for a missing cell. ``lengths`` are those of the sequences
        that are stacked in it, and ``covariates`` has the known inputs at each row.
        """
        refuse_target(y)
        check_count("n_init", self.n_init)
        check_limits(self)
        warm = self.warm_start and self.__sklearn_is_fitted__()
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            if not warm:
                forget_names(self)
            data = self._checked(self._system() if warm else None, X, lengths, covariates)
            keep_names(self, X, covariates)
            limits = {"max_iter": self.max_iter, "n_values": data.values.size}
            starts = self._starts(data, warm, column_names(X), pool)
            run = best_of(starts, tol=self.tol, progress=progress, **limits)
            self._adopt(run.learner.system)
            keep_history(self, run)
            self.data_fingerprint_ = data.fingerprint()
            self._shared_fingerprint = data.shared_fingerprint()
            n_free, n_observed = count_free(run.learner), run.statistics[1].weight[0, 0]
            self.log_evidence_ = run.value - n_free * math.log(n_observed) / 2
            self.evidence_kind_ = "BIC" if n_free else "exact"
        floor = (
            "reached the variance floor: the states explain some column exactly, and the "
            "likelihood depends on variance_floor."
        )
        warn_of(self, run, [floor] * run.learner.floored)
        return self
