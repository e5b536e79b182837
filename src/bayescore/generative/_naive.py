"""Naive Bayes, with a distribution for each column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.cluster import loaded
from bayescore._core.columns import split_columns
from bayescore._core.inputs import column_names
from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats, check_finite, check_number, column_label, per_row
from bayescore.distributions._counts import without_gaps
from bayescore.distributions._discrete import Bernoulli, Categorical, Multinomial
from bayescore.distributions._family import Columns, Family, Setting, share
from bayescore.distributions._poisson import Poisson
from bayescore.generative import _columns
from bayescore.generative._base import GenerativeClassifier, Part, group_of
from bayescore.generative._data import Data, Group, check_numbers
from bayescore.generative._learning import Learner

_COUNTS = ("bernoulli", "multinomial", "poisson")


@dataclass(eq=False, repr=False, kw_only=True)
class NaiveBayes(GenerativeClassifier):
    """Columns that are independent given the class, each under a conjugate prior.

    Predictions integrate the parameters out. X may be sparse, or have columns of strings.

    Parameters
    ----------
    distributions : str, list of one a column, or dict
        "gaussian", "bernoulli", "categorical", "multinomial" or "poisson". The multinomial columns
        are one vector of counts. "auto" is categorical for strings and pandas' categories,
        Bernoulli for booleans, and otherwise Gaussian. A dict, such as ``{"poisson": ["visits"]}``,
        leaves the other columns to "auto".
    probabilities_prior : float
        The Dirichlet prior's count for each outcome of the Bernoulli, categorical and multinomial
        columns.
    rates_prior, rates_weight : float or array, optional
        The shape and rate of the Poisson rates' gamma prior. By default it has shape 2, and the
        column's mean.

    Notes
    -----
    ``distributions_`` names each column's distribution. ``means_``, ``covariances_``, ``rates_``,
    ``bernoulli_probabilities_`` and ``multinomial_probabilities_`` have a row for each class, and a
    column for each column of their distribution. They are posterior means, except that
    ``covariances_`` is the inverse of that of the precision. ``categories_`` and
    ``category_probabilities_`` list, for each categorical column, its values and their
    probabilities in each class.
    """

    distributions: str | Sequence[str] | Mapping[str, Any] = "auto"
    probabilities_prior: float = 1.0
    rates_prior: ArrayLike | None = None
    rates_weight: ArrayLike | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if isinstance(self.distributions, str):
            tags.input_tags.positive_only = self.distributions in _COUNTS
            tags.input_tags.categorical = self.distributions in (*_COUNTS, "categorical")
        return tags

    def _where(self, kind: str) -> Indices:
        return np.flatnonzero(self.distributions_ == kind)

    def _table(self, X: ArrayLike, *, reset: bool, sample_weight: ArrayLike | None = None) -> Any:
        X = loaded(X)
        columns = split_columns(X) if _columns.is_mixed(X) else None
        if columns is None:
            table = check_numbers(self, X, reset=reset, sparse=True)
        else:
            table = np.zeros((len(columns[0]), len(columns)))
            outline = table if column_names(X) is None else X
            validate_data(self, outline, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", None)
        if reset:
            kinds = _columns.suggested(X, columns, table.shape[1])
            self.distributions_ = _columns.chosen(self.distributions, kinds, names)
            self.categories_: list[np.ndarray] = []
        categorical = self._where("categorical").tolist()
        if columns is not None:
            for j in np.flatnonzero(self.distributions_ != "categorical").tolist():
                label = f"{column_label(j, names)}, which is not categorical,"
                table[:, j] = as_floats(label, columns[j])
            check_finite("X", table, names, gaps=True)
        elif categorical:
            require_memory(np.prod(table.shape, dtype=float), "A dense X", "Use Bernoulli columns.")
            table = table.toarray() if issparse(table) else table.copy()
        for number, j in enumerate(categorical):
            column = table[:, j] if columns is None else columns[j]
            if reset:
                kept = per_row("sample_weight", sample_weight, len(column), 1.0) > 0
                values = column[kept] if kept.any() else column
                self.categories_.append(_columns.categories(values, column_label(j, names)))
            table[:, j] = _columns.symbols(column, self.categories_[number], column_label(j, names))
        for kind in _COUNTS:
            if len(where := self._where(kind)):
                _columns.check_support(group_of(kind, table, where), names)
        return table

    def _poisson(self, group: Group, data: Data) -> Family:
        sums = np.zeros((2, len(group.columns)))
        for rows in group.pieces():
            counts, seen = without_gaps(group.block(rows))
            sums[0] += data.weight[rows] @ counts
            sums[1] += data.weight[rows].sum() if seen is None else data.weight[rows] @ seen
        # A column of zeros counts as having half an event, so that it favours no class.
        mean = share(np.where(sums[0] > 0, sums[0], 0.5), sums[1])
        names = ("rates_prior", "rates_weight")
        priors = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        setting = Setting("variational", priors=priors, columns=Columns(mean, mean))
        return Poisson(data.n_classes, np.ones((data.n_classes, len(mean))), setting, "rates")

    def _parts(self, table: Any, data: Data) -> list[Part]:
        n_classes, parts = data.n_classes, []
        prior = check_number("probabilities_prior", self.probabilities_prior)
        setting = Setting("variational", priors={"emissionprob_prior": prior})
        self.means_ = np.empty((n_classes, 0))

        def even(size: int) -> Matrix:
            return np.full((n_classes, size), 1 / size)

        for kind in ("gaussian", *_COUNTS):
            if not (size := len(where := self._where(kind))):
                continue
            group = group_of(kind, table, where)
            if kind == "gaussian":
                parts += self._gaussian_parts("diag", group, data)
            elif kind == "poisson":
                parts.append((group, kind, self._poisson(group, data)))
            elif kind == "bernoulli":
                parts.append((group, kind, Bernoulli(n_classes, even(size) / 2, setting)))
            elif size > 1:
                parts.append((group, kind, Multinomial(n_classes, even(size), None, setting)))
            else:
                raise ValueError(
                    "A multinomial needs two or more columns, but distributions gives it 1 "
                    'feature(s). For one column of counts, use "poisson".'
                )
        for j, known in zip(self._where("categorical"), self.categories_, strict=True):
            group = group_of("categorical", table, np.array([j]))
            parts.append((group, group.kind, Categorical(n_classes, even(len(known)), setting)))
        return parts

    def _publish(self, learner: Learner) -> None:
        def fitted(kind: str) -> list[Matrix]:
            pairs = zip(learner.data.groups, learner.families, strict=True)
            own = [family for group, family in pairs if group.kind == kind]
            return [values.copy() for family in own for values in family.parameters().values()]

        none = np.empty((learner.data.n_classes, 0))
        self._publish_gaussians("diag", self._where("gaussian"), learner)
        self.rates_ = np.hstack([none, *fitted("poisson")])
        self.bernoulli_probabilities_ = np.hstack([none, *fitted("bernoulli")])
        self.multinomial_probabilities_ = np.hstack([none, *fitted("multinomial")])
        self.category_probabilities_ = fitted("categorical")
