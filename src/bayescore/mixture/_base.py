"""The options that every finite mixture has, and fitting."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, MaybeArray
from bayescore._core.estimator import all_or_nothing, extend_docstring
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import (
    Seed,
    as_floats,
    as_generator,
    check_choice,
    check_count,
    check_number,
)
from bayescore._core.workers import Workers, workers
from bayescore.distributions._family import Columns, Setting, shaped
from bayescore.inference._em import Climb, best_of, keep_history, warn_of
from bayescore.inference._options import check_search, given_priors, off_zero, starting_values
from bayescore.inference._responsibilities import Mixture, MixtureLearner, Totals
from bayescore.inference._starts import cluster, standardised
from bayescore.inference._table import Table
from bayescore.mixture._gibbs import sample_posterior
from bayescore.mixture._pruning import pruned
from bayescore.mixture._queries import Queries

_COMMON_DOC = """
    Other Parameters
    ----------------
    n_components : int
    inference : "ml", "map" or "variational"
        Maximum likelihood, the posterior's mode, or variational Bayes. The last two use priors.
    weights_init : array, optional
        Starting values, as for each ``*_init``. A zero probability is structural, and stays zero.
    weights_prior : float or array, optional
        Dirichlet concentrations. The default is 1, or for "map" 1 + 1 / n_components.
    fixed : list of str
        Parameters that keep their starting values, such as ``["weights"]``.
    n_init : int
        How many starts to try, unless starting values place the components.
    max_iter : int
        The most EM steps from each start.
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    warm_start : bool
        Go on from the fitted values, if there are any.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        Threads. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    weights_ : array of shape (n_components,)
        With the components' parameters, whose names end in an underscore too.
    history_ : array of shape (n_iter_ + 1,)
        The objective at the start and after each step of the run that won.
    lower_bound_ : float
        As in scikit-learn: the last objective, divided by the rows unless it is variational.
    converged_ : bool
    log_evidence_, evidence_kind_
        A variational "lower bound" that counts relabellings, or else "BIC": ``-bic(X) / 2``.
    posterior_std_ : dict or None
        After variational Bayes, the standard deviation of each parameter but the covariances.
    """

Parameters = dict[str, Matrix]


@dataclass(eq=False, repr=False)
class BaseMixture(Queries):
    n_components: int = 1
    _: KW_ONLY
    inference: str = "ml"
    weights_init: MaybeArray = None
    weights_prior: MaybeArray = None
    fixed: Collection[str] = ()
    n_init: int = 4
    max_iter: int = 1000
    tol: float = 1e-3
    warm_start: bool = False
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    #: The share of a row that a start gives to components other than its cluster.
    _DOUBT: ClassVar[float] = 0.0

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        extend_docstring(cls, _COMMON_DOC)

    @abstractmethod
    def _pooled(self, table: Table, setting: Setting, given: Mapping[str, Any]) -> Parameters:
        """Parameters that are the same for every component, and suit the data as a whole."""

    def _summary(self, table: Table) -> dict[str, Any]:
        """The fields of a ``Setting`` that come from the data."""
        return {"columns": table.columns()}

    def _view(self, values: Matrix, attempt: int) -> tuple[Matrix, np.ndarray]:
        """The points that a start clusters, and which of their cells were seen."""
        return standardised(values), ~np.isnan(values)

    @classmethod
    def _ready(cls, options: Mapping[str, Any], **parameters: ArrayLike) -> Self:
        self = cls(**{"n_components": as_floats("weights", parameters["weights"]).size, **options})
        model = self._model(parameters, Setting())
        self._adopt(model, model.parameters())
        self.n_features_in_ = model.family.n_columns
        return self

    def _adopt(self, model: Mixture, structure: Mapping[str, Matrix]) -> None:
        for name, values in model.parameters().items():
            setattr(self, f"{name}_", np.array(values, order="C"))
        names = [name for name in ("weights", "probabilities") if name in structure]
        self._structure = {name: structure[name].copy() for name in names}

    def _check_options(self) -> None:
        n = check_count("n_components", self.n_components)
        require_memory(40_000 * n + 4 * n**2, f"A mixture of {n:,}", "Lower n_components.")
        check_search(self)

    def _plan(self, table: Table, warm: bool) -> tuple[Setting, Parameters, Parameters]:
        """How to learn, parameters that suit all the data, and the starting values given."""
        suffix = "_" if warm else "_init"
        given = starting_values(self, self._names(), warm)
        size, shape = 24 * self.n_components * table.n_columns, f"{table.n_columns:,} columns"
        require_memory(size, f"A mixture over {shape}", "Lower n_components, or drop columns.")
        setting = Setting(self.inference, self._fixed(), given_priors(self), **self._summary(table))
        pooled = self._pooled(table, setting, given)
        pooled["weights"] = np.full(self.n_components, 1 / self.n_components)
        given = {name: shaped(name + suffix, given[name], pooled[name].shape) for name in given}
        structure = pooled | (self._zeros() if warm else given)
        return replace(setting, structure=structure), pooled, given

    def _starts(
        self, table: Table, setting: Setting, pooled: Parameters, given: Parameters
    ) -> Iterator[Mixture]:
        generator, n = as_generator(self.random_state), self.n_components
        model = self._model(pooled | given, setting)
        self._check_values(table, model.family)
        if all(name in given for name in self._PARAMETERS):
            yield model
            return
        # The default priors keep what the sample happens to lack from being impossible.
        cautious = replace(setting, inference="map", fixed=list(given), priors={})
        blank, placed = self._model(pooled | given, cautious), self._PARAMETERS[0] in given
        for attempt in range(1 if placed or n == 1 else self.n_init):
            sample = table.sample(generator)
            weight = sample.weights(slice(None))
            if placed:
                shares = model.assign(sample.block(slice(None))).shares
            else:
                points, seen = self._view(sample.block(slice(None)).floats(), attempt)
                labels = cluster(points, n, generator, weight, None if seen.all() else seen)
                shares = (1 - self._DOUBT) * np.eye(n)[labels]
                if self._DOUBT:
                    shares += self._DOUBT * generator.dirichlet(np.ones(n), len(labels))
            shares = shares if weight is None else shares * weight[:, None]
            guess = blank
            # Gaps are first filled from the pooled values, which blurs the clusters.
            for _ in range(5 if sample.has_gaps else 1):
                statistics = guess.family.statistics(sample.block(slice(None)), shares)
                guess = guess.updated(Totals(0.0, shares.sum(axis=0), statistics, guess.family))
            yield self._model(guess.parameters() | given, setting)

    def _search(
        self,
        table: Table,
        setting: Setting,
        pooled: Parameters,
        given: Parameters,
        pool: Workers,
        *,
        prune: bool = False,
    ) -> Climb:
        def start(model: Mixture) -> MixtureLearner:
            learner = MixtureLearner(model, table, pool)
            if self.inference == "variational":
                learner = learner.updated(learner.gather())  # a start has no posterior
            return learner

        size = math.ceil(table.total_weight) * table.width
        limits: dict[str, Any] = {"tol": self.tol, "max_iter": self.max_iter, "n_values": size}
        with Progress(self.verbose) as progress:
            starts = map(start, self._starts(table, setting, pooled, given))
            best = best_of(starts, progress=progress, **limits)
            return pruned(best, progress, **limits) if prune and best.converged else best

    def _table(
        self, X: ArrayLike, sample_weight: MaybeArray, *, reset: bool, load: bool = False
    ) -> Table:
        self._check_options()
        table = self._read(X, sample_weight, reset=reset, load=load)
        self._check_values(table, None)
        return table

    def _fit(self, X: ArrayLike, sample_weight: MaybeArray, warm: bool) -> None:
        with all_or_nothing(self, adding=warm):
            table = self._table(X, sample_weight, reset=not warm).informative()
            with workers(self.n_jobs) as pool:
                setting, pooled, given = self._plan(table, warm)
                fingerprint = pool.later(lambda: table.fingerprint(pool))
                shared = pool.later(lambda: table.shared_fingerprint(pool))
                free = self.inference == "variational" and not (given or setting.fixed)
                best = self._search(table, setting, pooled, given, pool, prune=free)
                self._keep(best, setting, table)
                model = best.learner.model
                if self.inference == "variational":
                    self.log_evidence_: float | None = best.value + best.learner.relabelling_gain()
                    self.evidence_kind_ = "lower bound"
                else:
                    cost = model.penalty() + model.n_free() * math.log(table.total_weight) / 2
                    self.log_evidence_, self.evidence_kind_ = best.value - cost, "BIC"
                self.data_fingerprint_: str | None = fingerprint()
                self._shared_fingerprint = shared()
        warn_of(self, best, self._cautions(best), stacklevel=3)

    def fit(self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None) -> Self:
        """Learn the parameters by EM, and keep the best of the starts.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_columns)
            NaN is a missing cell. Bits and counts may be a SciPy sparse matrix. A memory map, a
            table's columns or a Dask collection is read a block at a time, with its weights.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            Frequencies.
        """
        check_choice("warm_start", self.warm_start, (True, False))
        self._fit(X, sample_weight, self.warm_start and self.__sklearn_is_fitted__())
        return self

    def fit_predict(
        self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None
    ) -> Indices:
        """Fit, and return each row's most probable component."""
        return self.fit(X, y, sample_weight).predict(X)

    def partial_fit(
        self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None, *, decay: float = 1.0
    ) -> Self:
        """Learn from one more batch, by one step of incremental EM.

        The first batch gets a whole fit, so it should show every component. Each later one adds
        its statistics to those of the earlier rows, whose weights are first multiplied by
        ``decay``. There is then no evidence, ``converged_`` is false, and ``history_`` has the
        batch's log likelihood. A later batch with no value or no weight changes nothing.
        """
        if check_number("decay", decay) > 1:
            raise ValueError(f"decay must be at most 1; got {decay}.")
        if not hasattr(self, "_memory"):
            self._fit(X, sample_weight, self.__sklearn_is_fitted__())
            return self
        self._parameters()  # which refuses options that would misread the earlier batches
        with all_or_nothing(self, adding=True), workers(self.n_jobs) as pool:
            table, memory = self._table(X, sample_weight, reset=False), self._memory
            if not table.n_telling:
                return self
            summary = memory["summary"] | {"structure": self._zeros()}
            summary["columns"] = summary["columns"] and Columns(*summary["columns"])
            setting = Setting(self.inference, self._fixed(), given_priors(self), **summary)
            model = self._model(self._parameters(), setting)
            self._check_values(table, model.family)
            table, family = table.informative(), model.family
            statistics = family.recalled(memory["statistics"], decay)
            earlier = Totals(0.0, memory["counts"] * decay, statistics, family)
            batch = MixtureLearner(self._opened(model, setting), table, pool).gather()
            totals = earlier.merged(batch)
            learner = MixtureLearner(model.updated(totals), table, pool)
            after = self._model(learner.model.parameters(), Setting()).log_likelihood(table, pool)
            self._keep(Climb(learner, totals, [batch.log_likelihood, after]), setting, table)
            self.log_evidence_ = self.data_fingerprint_ = None
            self.evidence_kind_ = "none, as partial_fit does not keep the earlier rows"
        return self

    def _opened(self, model: Mixture, setting: Setting) -> Mixture:
        """A model under which what a fit never saw is possible, unless by structure it is not."""
        usual = {"probabilities": 1.0, "rates": 1.0}
        return self._model(off_zero(model.parameters(), usual, setting), setting)

    sample_posterior = sample_posterior

    def _keep(self, run: Climb, setting: Setting, table: Table) -> None:
        model, totals = run.learner.model, run.statistics
        self._adopt(model, setting.structure)
        keep_history(self, run)
        variational = self.inference == "variational"
        self.lower_bound_ = run.value / (1 if variational else table.total_weight)
        self.posterior_std_ = model.posterior_std() if variational else None
        columns = setting.columns and list(setting.columns)
        scales = {"variance_floor": setting.variance_floor, "tightness": setting.tightness}
        self._memory: dict[str, Any] = {
            "counts": totals.counts,
            "statistics": model.family.stored(totals.statistics, totals.gatherer),
            "summary": {"columns": columns} | scales,
        }

    def _cautions(self, run: Climb) -> Iterator[str]:
        counts = run.statistics.counts
        empty = np.flatnonzero(counts < 1e-6 * counts.sum() / run.learner.table.n_rows)
        # Variational Bayes empties the components that it does not need, by design.
        if self.inference != "variational" and len(empty):
            yield (
                f"has no rows in {', '.join(f'component {k}' for k in empty)}, so the data say "
                "nothing of the values there. Use fewer components, or other starting values."
            )
        if run.learner.model.family.floored:
            yield (
                "reached the variance floor: a component has collapsed onto repeated values, or "
                "columns are constant or collinear. The likelihood then depends on variance_floor. "
                "Use fewer components or inference='map', or lower the floor."
            )
