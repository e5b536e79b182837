"""The options that every HMM has, and fitting."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from operator import methodcaller
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from bayescore._core.arrays import Indices, Matrix, MaybeArray
from bayescore._core.estimator import all_or_nothing, extend_docstring
from bayescore._core.inputs import column_names
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import (
    Seed,
    as_floats,
    as_generator,
    check_count,
)
from bayescore._core.workers import Workers, workers
from bayescore.distributions._family import Block, Setting, shaped
from bayescore.hmm._data import Data
from bayescore.hmm._gibbs import sample_posterior
from bayescore.hmm._model import PROBABILITIES, BaumWelch, Model
from bayescore.hmm._queries import Queries
from bayescore.hmm._start import guess_states, guess_transitions
from bayescore.inference._em import Climb, best_of, keep_history, restart, warn_of
from bayescore.inference._options import check_search, given_priors, starting_values
from bayescore.inference._starts import standardised, whitened

_COMMON_DOC = """
    Other Parameters
    ----------------
    n_components : int
        The number of states.
    inference : "ml", "map" or "variational"
        Maximum likelihood, the posterior's mode, or variational Bayes. The last two use priors.
    startprob_init, transmat_init : array, optional
        Starting values, as for each ``*_init``. A zero in them is structural, and stays zero.
    startprob_prior, transmat_prior : float or array, optional
        Dirichlet concentrations. The default is 1, or for "map" 1 + 1 / n_components.
    fixed : list of str
        Parameters that keep their starting values, such as ``["transmat"]``.
    n_init : int
        How many starts to try, unless the emissions' starting values are given.
    max_iter : int
        The most EM steps from each start.
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    warm_start : bool
        Go on from the fitted values, if there are any.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        Threads, which share out the sequences. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    startprob_, transmat_ : array
        With the emissions' parameters, whose names end in an underscore too.
    history_ : array of shape (n_iter_ + 1,)
        The objective at the start and after each step of the run that won.
    converged_ : bool
    log_evidence_, evidence_kind_
        The variational "lower bound", or else "BIC", which is ``-bic(X) / 2``.
    posterior_std_ : dict or None
        After variational Bayes, the standard deviation of each parameter but ``covars``.
    """


@dataclass(eq=False, repr=False)
class BaseHMM(Queries):
    n_components: int = 1
    _: KW_ONLY
    inference: str = "ml"
    startprob_init: MaybeArray = None
    transmat_init: MaybeArray = None
    startprob_prior: MaybeArray = None
    transmat_prior: MaybeArray = None
    fixed: Collection[str] = ()
    n_init: int = 4
    max_iter: int = 500
    tol: float = 1e-3
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    #: The share of a row that a start gives to states other than its guess.
    _DOUBT: ClassVar[float] = 0.0
    #: The parameters that place the states, if the first alone does not.
    _LOCATION: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        extend_docstring(cls, _COMMON_DOC)

    @abstractmethod
    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        """Emission parameters that are the same for every state, and suit the data as a whole."""

    def _summary(self, data: Data) -> dict[str, Any]:
        """The fields of a ``Setting`` that come from the data."""
        return {"columns": data.columns()}

    def _views(self, sample: Block, generator: np.random.Generator) -> list[Matrix]:
        """What :func:`guess_states` clusters."""
        points = standardised(sample.floats())
        spreads = np.hstack([points, standardised(np.abs(points))])
        return [points, points, whitened(points), spreads]

    def _emissions_from(
        self,
        sample: Block,
        weights: Matrix,
        parameters: Mapping[str, Matrix],
        setting: Setting,
        generator: np.random.Generator,
    ) -> dict[str, Matrix]:
        family = self._family(parameters, setting)
        statistics = methodcaller("statistics", sample, weights)
        return family.refined(statistics(family), statistics).parameters()

    @classmethod
    def _ready(cls, options: Mapping[str, Any], **parameters: ArrayLike) -> Self:
        n_states = as_floats("startprob", parameters["startprob"]).size
        self = cls(**{"n_components": n_states, **options})
        model = self._model(parameters, Setting())
        self._adopt(model, model.parameters())
        self.n_features_in_ = model.family.n_columns
        return self

    def _adopt(self, model: Model, given: Mapping[str, Matrix]) -> None:
        for name, values in model.parameters().items():
            setattr(self, f"{name}_", np.array(values, order="C"))
        self._structure = {name: given[name].copy() for name in PROBABILITIES if name in given}

    def _check_options(self) -> None:
        n_states = check_count("n_components", self.n_components)
        require_memory(12 * n_states**2, f"A chain of {n_states:,} states", "Lower n_components.")
        check_search(self)

    def _plan(self, data: Data, warm: bool) -> tuple[Setting, dict[str, Matrix], dict[str, Matrix]]:
        """How to learn, the parameters to start from, and those of them that the user gave."""
        n_states, suffix = self.n_components, "_" if warm else "_init"
        given = starting_values(self, self._names(), warm)
        self._check_values(data, None)
        if not data.n_observed:
            raise ValueError(
                "X has no value to learn from: every row is missing or lacks its lags."
            )
        setting = Setting(self.inference, self._fixed(), given_priors(self), **self._summary(data))
        pooled = self._pooled(data, setting, given) | {
            "startprob": np.full(n_states, 1 / n_states),
            "transmat": 0.5 * np.eye(n_states) + 0.5 / n_states,
        }
        given = {name: shaped(name + suffix, given[name], pooled[name].shape) for name in given}
        structure = self._zeros() if warm else given
        if warm and hasattr(self, "history_") and self.data_fingerprint_ != data.fingerprint():
            # What the old data never did, such as begin in some state, the new may.
            for name, part in [("startprob", 0.5), ("transmat", 1e-6)]:
                if name not in setting.fixed:
                    allowed = (given[name] > 0) | (structure.get(name, 1.0) > 0)
                    even = allowed / allowed.sum(axis=-1, keepdims=True)
                    given[name] = (1 - part) * given[name] + part * even
        return replace(setting, structure=structure), pooled | given, given

    def _placed(self, given: Mapping[str, Matrix]) -> bool:
        """Whether the user's starting values say where each state is."""
        if all(name in given for name in self._EMISSIONS):
            return True
        names = self._LOCATION or self._EMISSIONS[:1]
        return all(name in given for name in names) and not self._twins(given, names)

    def _twins(self, parameters: Mapping[str, Matrix], names: Collection[str]) -> list[int]:
        """The states whose values of ``names`` are those of an earlier state."""
        n, tied = self.n_components, getattr(self, "covariance_type", "") == "tied"
        own = [
            name for name in names if not (name == "covars" and tied and not hasattr(self, "n_mix"))
        ]
        rows = np.hstack([parameters[name].reshape(n, -1) for name in own])
        return sorted(set(range(n)) - set(np.unique(rows, axis=0, return_index=True)[1].tolist()))

    def _starts(
        self, data: Data, setting: Setting, parameters: dict[str, Matrix], given: dict[str, Matrix]
    ) -> Iterator[Model]:
        generator, model = as_generator(self.random_state), self._model(parameters, setting)
        self._match(data, model.family)
        if hinted := any(name in given for name in self._EMISSIONS):
            yield model
        if self._placed(given):
            return
        n_states, rows = self.n_components, data.sample_rows()
        sample, chain = data.sample, np.vstack([parameters["transmat"], parameters["startprob"]])
        views = self._views(sample, generator)
        # The default priors keep what the sample happens to lack from being impossible.
        cautious = replace(setting, inference="map", fixed=list(given), priors={})

        def emissions(labels: Indices) -> dict[str, Matrix]:
            weights = self._weights(labels, generator)
            return self._emissions_from(sample, weights, parameters, cautious, generator)

        def suited(labels: Indices) -> Indices:
            """Each cluster goes to the state whose given values fit it best."""
            fits, each = np.zeros((n_states, n_states)), np.arange(n_states)
            for shift in each:
                moved = (labels + shift) % n_states
                family = self._family(parameters | emissions(moved), Setting())
                logs = np.asarray(family.log_density(sample, np.empty((len(rows), n_states))))
                own = np.maximum(logs[np.arange(len(rows)), moved], -1e100)
                fits[each, (each + shift) % n_states] = np.bincount(labels, own, n_states)
            return linear_sum_assignment(fits, maximize=True)[1][labels]

        settled = n_states == 1 or data.all_known()
        for attempt in range(1 if settled and "weights" not in parameters else self.n_init):
            labels = guess_states(data, rows, views, chain, attempt, generator)
            labels = suited(labels) if hinted and data.known is None else labels
            guess = emissions(labels) | {"transmat": guess_transitions(labels, n_states)}
            yield self._model(parameters | guess | given, setting)

    def _weights(self, labels: Indices, generator: np.random.Generator) -> Matrix:
        sure = np.eye(self.n_components + 1)[labels, :-1]
        noise = generator.dirichlet(np.ones(self.n_components), len(labels)) if self._DOUBT else 0
        return (1 - self._DOUBT) * sure + self._DOUBT * noise * sure.any(axis=1, keepdims=True)

    def _search(
        self,
        data: Data,
        setting: Setting,
        parameters: dict[str, Matrix],
        given: dict[str, Matrix],
        pool: Workers,
        progress: Progress,
    ) -> Climb:
        def start(model: Model) -> BaumWelch:
            learner = BaumWelch(model, data, pool)
            if self.inference == "variational":
                learner = learner.updated(learner.gather()[1])  # a start has no posterior
            return learner

        limits: dict = {"tol": self.tol, "max_iter": self.max_iter, "n_values": data.values.size}
        starts = map(start, self._starts(data, setting, parameters, given))
        best = best_of(starts, progress=progress, **limits)
        found = best.learner.model.parameters()
        ours = "startprob" not in given and not self._placed(given)
        if ours and best.converged and found["startprob"].min() < 1e-3:
            # Early steps can all but rule out the state that later proves the best to begin in.
            again = self._model(found | {"startprob": parameters["startprob"]}, setting)
            best = restart(start(again), best, report=progress.step, **limits)
        return best

    def fit(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Self:
        """Learn the parameters by EM, and keep the best of the starts.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns), or (n_rows,)
            One row a step. NaN is a missing cell. A memory map, a table's columns or a Dask
            collection is read a block at a time, and so are such ``y`` and ``covariates``.
        y : array of shape (n_rows,), optional
            The known states, and -1 where they are unknown.
        lengths : array of int, optional
            The lengths of the sequences that are stacked in X. The default is one sequence.
        covariates : array or data frame of shape (n_rows, n_covariates), optional
            For the regression models.
        """
        self._check_options()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            if not warm and hasattr(self, "covariate_names_in_"):
                delattr(self, "covariate_names_in_")
            data = self._data(X, y, lengths, covariates)
            named = warm and hasattr(self, "feature_names_in_")
            self._name_columns(X, data, reset=not named)
            self.n_features_in_ = data.n_columns
            if (names := column_names(covariates)) is not None:
                self.covariate_names_in_ = names
            fingerprints = data.fingerprints(pool)
            setting, parameters, given = self._plan(data, warm)
            best = self._search(data, setting, parameters, given, pool, progress)
            self._adopt(best.learner.model, setting.structure)
            self._record(best, data)
            self.data_fingerprint_, self._shared_fingerprint = fingerprints()
        warn_of(self, best, self._cautions(best))
        return self

    sample_posterior = sample_posterior

    def _record(self, run: Climb, data: Data) -> None:
        model = run.learner.model
        keep_history(self, run)
        self.log_evidence_, self.evidence_kind_ = run.value, "lower bound"
        self.posterior_std_ = model.posterior_std() if self.inference == "variational" else None
        if self.inference != "variational":
            self.log_evidence_ -= model.penalty() + model.n_free() * math.log(data.n_observed) / 2
            self.evidence_kind_ = "BIC"

    def _cautions(self, run: Climb) -> Iterator[str]:
        rows = run.statistics.start_counts + run.statistics.transition_counts.sum(axis=0)
        # Variational Bayes empties the states that it does not need, by design.
        if self.inference != "variational" and len(empty := np.flatnonzero(rows < 1e-6)):
            yield (
                f"has no rows in {', '.join(f'state {k}' for k in empty)}, so the data say nothing "
                "of the values there. Use fewer states, or other starting values."
            )
        elif self.inference != "variational" and set(self._EMISSIONS) - set(self._fixed()):
            for k in self._twins(run.learner.model.parameters(), self._EMISSIONS)[:1]:
                yield (
                    f"has the same emissions in state {k} as in an earlier one, and EM cannot part "
                    "them. Use fewer states, or starting values that differ."
                )
        if run.learner.model.family.floored:
            yield (
                "reached the variance floor: a state has collapsed onto repeated values, or "
                "columns are constant or collinear. The likelihood then depends on variance_floor. "
                "Use fewer states or inference='map', or lower the floor if the noise is so small."
            )
