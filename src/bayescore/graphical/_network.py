"""A Bayesian network over named discrete variables."""

import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from bayescore._core.estimator import all_or_nothing
from bayescore._core.progress import Progress
from bayescore._core.validation import (
    Seed,
    as_floats,
    as_generator,
    check_count,
    check_number,
    row_weights,
)
from bayescore._core.workers import workers
from bayescore.graphical._cells import encode, fingerprint, states_seen
from bayescore.graphical._columns import column_names, read_columns
from bayescore.graphical._factors import UNOBSERVED, Table
from bayescore.graphical._network_base import HEAVIEST, NetworkQueries
from bayescore.graphical._network_learning import given_tables, learn, prior_counts
from bayescore.graphical._network_rows import Layout, Sweep
from bayescore.graphical._structure import Structure, by_variable, check_parents
from bayescore.graphical._variables import Name
from bayescore.inference._em import warn_of


@dataclass(eq=False, repr=False)
class BayesianNetwork(NetworkQueries, BaseEstimator):
    """The distribution ``p(x) = prod_v table_v[x[parents[v]], x[v]]`` of discrete variables.

    Parameters
    ----------
    parents : dict, optional
        Each variable's list of parents. Names are strings or integers. The default makes every
        column of X a variable with no parents.
    categories : dict, optional
        For any of the variables, the names or the count of its states. The others' are read
        from X. A variable that is here and has no value in X is hidden.
    prior : {"bdeu", "add_one"}, float, dict or None
        The Dirichlet counts of each row of each table. "bdeu" spreads ``equivalent_sample_size``
        evenly over a table's cells. A number is every cell's count. A dict gives a number, a row
        or a table of counts for some variables, and leaves "bdeu" for the rest. None is maximum
        likelihood.
    equivalent_sample_size : float
    tables_init : dict, optional
        Tables for EM to start from, for any of the variables. Their zeros stay zero.
    n_init : int, optional
        Starts of EM. The default is 5 if a hidden variable needs a random start, and 1 otherwise.
    max_iter : int
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    random_state : int or generator, optional
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    parents_, tables_, posterior_counts_ : dict
        By variable. A learned table is the posterior mean.
    hidden_ : list
        The variables that had no value in X.
    log_evidence_ : float or None
        The log probability of the seen cells given the arcs, with the tables integrated out.
    evidence_kind_ : str
        "exact", "lower bound" if EM was needed, or the reason why there is none.
    data_fingerprint_ : str or None
        A digest of the seen cells and the weights.
    history_ : array of shape (n_iter_,)
        The log likelihood plus ``sum(prior counts * log(tables))``, at each step.
    converged_ : bool
    """

    parents: Mapping[Any, Any] | None = None
    _: KW_ONLY
    categories: Mapping[Any, Any] | None = None
    prior: str | float | Mapping[Any, ArrayLike] | None = "bdeu"
    equivalent_sample_size: float = 1.0
    tables_init: Mapping[Any, ArrayLike] | None = None
    n_init: int | None = None
    max_iter: int = 1000
    tol: float = 1e-3
    random_state: Seed = None
    n_jobs: int | None = None
    verbose: bool = False

    @classmethod
    def from_parameters(
        cls,
        *,
        parents: Mapping[Any, Any],
        tables: Mapping[Any, ArrayLike],
        categories: Mapping[Any, Any] | None = None,
        **options: Any,
    ) -> Self:
        """A network that is ready to use. A table has an axis for each parent, and then its own.

        States that ``categories`` does not name are 0, 1, 2, ...
        """
        arcs = check_parents(parents)
        tables = by_variable("tables", tables, arcs)
        states = dict(by_variable("categories", categories, arcs))
        for name in arcs:
            if name not in states and name in tables:
                states[name] = np.atleast_1d(as_floats(f"tables[{name!r}]", tables[name])).shape[-1]
        # A table that is too large is refused even before it is given.
        structure = Structure.of(arcs, {name: states.get(name, 1) for name in arcs})
        for name in (name for name in arcs if name not in tables):
            raise ValueError(f"tables has none for {name!r}. Give one for every variable.")
        checked = [structure.table("tables", v, tables[name]) for v, name in enumerate(arcs)]
        network = cls(arcs, categories=dict(zip(arcs, structure.states, strict=True)), **options)
        network._adopt(structure, checked)
        network.log_evidence_ = network.data_fingerprint_ = None
        network.evidence_kind_ = "none: the tables were given"
        return network

    def _arcs(self) -> dict[Name, tuple[Name, ...]]:
        unfitted = self.parents is not None and not self.__sklearn_is_fitted__()
        return check_parents(self.parents) if unfitted else self.parents_

    @property
    def posterior_counts_(self) -> dict[Name, Table]:
        """Each table's prior plus (expected) counts, read-only: a Dirichlet for each row."""
        if "_posterior" not in vars(self):
            raise AttributeError("posterior_counts_ exists only after fit.")
        pairs = zip(self._names, self._posterior, strict=True)
        return {name: np.broadcast_to(counts, counts.shape) for name, counts in pairs}

    def fit(self, X: Any, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the tables.

        Parameters
        ----------
        X : data frame, dict of columns, or array of shape (n_rows, n_variables)
            States, with NaN or None in gaps. Named columns that are not variables are ignored.
        y : ignored
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        """
        limits: dict[str, Any] = {
            "n_init": None if self.n_init is None else check_count("n_init", self.n_init),
            "max_iter": check_count("max_iter", self.max_iter),
            "tol": check_number("tol", self.tol, zero=True),
            "generator": as_generator(self.random_state),
        }
        arcs = check_parents(
            dict.fromkeys(column_names(X), ()) if self.parents is None else self.parents
        )
        given = by_variable("categories", self.categories, arcs)
        columns, n_rows = read_columns(X, list(arcs))
        weight = kept = None
        if sample_weight is not None:
            weight = row_weights(sample_weight, n_rows, HEAVIEST)
            kept = weight > 0
        found = {v: given[v] if v in given else states_seen(v, columns.get(v), kept) for v in arcs}
        layout = Layout(structure := Structure.of(arcs, found))
        prior = prior_counts(layout, self.prior, self.equivalent_sample_size)
        start = given_tables(layout, self.tables_init)
        states = {name: structure.named(v) for v, name in enumerate(arcs)}
        codes = encode(columns, n_rows, states, kept)
        if (hidden := codes.max(axis=1) == UNOBSERVED).all():
            raise ValueError("Every cell of X is missing, so there is nothing to learn from.")
        with all_or_nothing(self), workers(self.n_jobs) as team, Progress(self.verbose) as progress:
            digest = team.later(lambda: fingerprint(codes, states, weight))
            sweep = Sweep(layout, codes, weight, team)
            run, cells, posterior, self.log_evidence_, self.evidence_kind_ = learn(
                sweep, prior, start, report=progress.step, **limits
            )
            self.data_fingerprint_, self._posterior = digest(), layout.split(posterior)
            self.hidden_ = [name for name, unseen in zip(arcs, hidden, strict=True) if unseen]
            self.history_, self.n_iter_ = np.array(run.history), len(run.history)
            self.converged_ = run.converged
            self._adopt(structure, layout.split(cells))
        self._warn_of_empty_rows()
        warn_of(self, run)
        return self

    def _warn_of_empty_rows(self) -> None:
        empty = [~counts.any(axis=-1) for counts in self._posterior]
        if n_empty := sum(int(rows.sum()) for rows in empty):
            v = next(v for v, rows in enumerate(empty) if rows.any())
            setting = self._structure.setting(v, np.argwhere(empty[v])[0])
            warnings.warn(
                f"With no data and no prior, {n_empty} of the tables' rows are left uniform; the "
                f"first is {self._names[v]!r} given ({setting}). Give more data, or a prior.",
                stacklevel=3,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "density_estimator"
        tags.input_tags.allow_nan = tags.input_tags.categorical = tags.input_tags.string = True
        return tags
