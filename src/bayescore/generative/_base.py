"""What the generative classifiers share: the fit, the evidence and the predictions."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.estimator import all_or_nothing, extend_docstring, warn_unless_converged
from bayescore._core.labels import check_class_prior, places_among
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.scoring import total_of_rows
from bayescore._core.validation import (
    check_count,
    check_number,
    per_row,
    require_weight,
)
from bayescore._core.workers import Workers, workers
from bayescore.distributions import _compound
from bayescore.distributions._compound import LogDensity
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Family, Setting
from bayescore.generative._data import (
    Data,
    Group,
    known_classes,
    learn_classes,
    pieces,
    read_labels,
)
from bayescore.generative._learning import Learner, joint_logs, normalised
from bayescore.generative._priors import gaussian_family, summarise
from bayescore.inference._classifier import Classifier
from bayescore.inference._em import Climb, climb

# A saved model names the predictive distribution of each group by its key here.
_PREDICTIVES: dict[str, Callable[..., LogDensity]] = {
    "bernoulli": _compound.beta_bernoulli,
    "categorical": _compound.dirichlet_categorical,
    "diag": _compound.independent_student,
    "full": _compound.student,
    "multinomial": _compound.dirichlet_multinomial,
    "poisson": _compound.negative_binomial,
    "tied": _compound.student,
}
_GAUSSIANS = ("diag", "full", "tied")

_COMMON_DOC = """
    Other Parameters
    ----------------
    means_prior, means_weight : float or array, optional
        The Gaussians' prior means[k] ~ N(means_prior, covariances[k] / means_weight). By default
        it is centred on the data, and a few times as wide.
    covariances_prior : float or array, optional
        The scale of their inverse Wishart prior. By default the prior's mean is diagonal, with
        the variances within the labelled classes, and constant columns are left out.
    dof_prior : float, optional
        Its degrees of freedom. The default is D + 2 for a matrix, and 3 for a variance.
    class_concentration : float or array of shape (n_classes,)
        The Dirichlet prior of the class probabilities.
    class_prior : array of shape (n_classes,), optional
        Known class probabilities, which are then not learned.
    unlabeled_value : label or None
        What marks an unlabelled row in y, as NaN and None always do. If the only labels are -1
        and 1, both are classes.
    max_iter : int
        The most steps of variational Bayes.
    tol : float
        Stop at a step that gains less than this, in nats over all the data.
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    classes_, class_prior_ : array of shape (n_classes,)
        The labels, and the posterior mean of their probabilities.
    label_distributions_ : array of shape (n_rows, n_classes)
        The posterior of each training row's class.
    transduction_ : array of shape (n_rows,)
        The most probable of those.
    log_evidence_ : float
        The log density of X and the known labels together.
    evidence_kind_ : {"exact", "lower bound"}
    data_fingerprint_ : str
        A digest of X, the labels and the weights.
    history_ : array of shape (n_iter_,)
        The bound after each step.
    converged_ : bool
"""

#: A group of columns, the key of its predictive distribution, and its family.
Part = tuple[Group, str, Family]


def _take(table: Any, columns: Indices) -> Any:
    if len(columns) == table.shape[1]:
        return table
    return table.take(columns, axis=1) if isinstance(table, np.ndarray) else table[:, columns]


def group_of(kind: str, table: Any, columns: Indices) -> Group:
    return Group(kind, columns, _take(table, columns))


@dataclass(eq=False, repr=False, kw_only=True)
class GenerativeClassifier(Classifier):
    means_prior: ArrayLike | None = None
    means_weight: ArrayLike | None = None
    covariances_prior: ArrayLike | None = None
    dof_prior: float | None = None
    class_concentration: ArrayLike = 1.0
    class_prior: ArrayLike | None = None
    unlabeled_value: Any = -1
    max_iter: int = 500
    tol: float = 1e-3
    n_jobs: int | None = None
    verbose: bool = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        extend_docstring(cls, _COMMON_DOC)

    @abstractmethod
    def _table(self, X: ArrayLike, *, reset: bool, sample_weight: ArrayLike | None = None) -> Any:
        """X as checked numbers. With ``reset``, learn how to read its columns."""

    @abstractmethod
    def _parts(self, table: Any, data: Data) -> list[Part]:
        """Split the columns into groups, each with a family that has seen no rows."""

    @abstractmethod
    def _publish(self, learner: Learner) -> None:
        """Set the public parameters."""

    def _gaussian_parts(self, kind: str, group: Group, data: Data) -> list[Part]:
        """Also starts ``means_`` at the columns' means, which constant ones keep."""
        summary = summarise(group, data)
        self.means_ = np.tile(summary.mean, (data.n_classes, 1))
        # A constant has no scale for a prior, and any guess would favour the largest class.
        used = (summary.variance > 0) | (self.covariances_prior is not None)
        if not used.any():
            return []
        family = gaussian_family(self, kind, summary, used, data.n_classes)
        values = _take(group.values, np.flatnonzero(used))
        return [(Group(group.kind, group.columns[used], values), kind, family)]

    def _publish_gaussians(self, kind: str, columns: Indices, learner: Learner) -> None:
        n_classes, size = self.means_.shape
        self.covariances_ = np.zeros(
            {"diag": (n_classes, size), "full": (n_classes, size, size), "tied": (size, size)}[kind]
        )
        for group, family in zip(learner.data.groups, learner.families, strict=True):
            if group.kind == "gaussian":
                used, fitted = columns.searchsorted(group.columns), family.parameters()
                rows = () if kind == "diag" else (used[:, None],)
                self.means_[:, used], self.covariances_[..., *rows, used] = fitted.values()

    def _classes(self, n_classes: int) -> Probabilities:
        if self.class_prior is None:
            setting = Setting("variational", priors=vars(self))
            prior = setting.prior("class_concentration", 1.0, (n_classes,), above=0)
            setting = replace(setting, priors={"class_prior": prior})
            return Probabilities("class", np.full(n_classes, 1 / n_classes), setting)
        given = check_class_prior(self.class_prior, self.classes_)
        return Probabilities("class", given, Setting(fixed=["class"]))

    def _learn(self, parts: list[Part], data: Data, pool: Workers, progress: Progress) -> Climb:
        families, kept = [family for *_, family in parts], data.weight > 0
        cuts = pieces(data.groups, len(kept), data.n_classes)
        start = Learner(self._classes(data.n_classes), families, data, cuts, pool)
        learner = start.updated(statistics := start.label_statistics())
        unlabelled = (data.codes[kept] < 0).any()
        exact = not unlabelled and not any(
            key in ("full", "tied", "multinomial") and group.has_partial_rows(kept)
            for group, key, _ in parts
        )
        self.evidence_kind_ = "exact" if exact else "lower bound"
        if exact:
            return Climb(learner, statistics, [learner.evidence(statistics, start)], converged=True)
        if unlabelled:
            # The bound is so hard on a class of few labels that the others would take all rows.
            pairs = zip(parts, learner.families, strict=True)
            densities = [_PREDICTIVES[key](**family.posterior()) for (_, key, _), family in pairs]
            learner = learner.from_predictions(densities)
        size = sum(group.cells().size for group in data.groups) * data.weight.mean()
        limits = {"max_iter": self.max_iter, "n_values": int(size) + 1}
        return climb(learner, tol=self.tol, report=progress.step, **limits)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Find the posterior of the parameters, and of the classes of unlabelled rows.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_features)
            NaN is a missing cell.
        y : array of shape (n_rows,)
            The labels, with -1 for an unlabelled row.
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        """
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol, zero=True)
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            table = self._table(X, reset=True, sample_weight=sample_weight)
            weight = per_row("sample_weight", sample_weight, table.shape[0], 1.0)
            require_weight(weight.any())
            codes, names = learn_classes(self, y, weight), getattr(self, "feature_names_in_", None)
            data = Data([], codes, weight, len(self.classes_), names)
            parts = self._parts(table, data)
            data = replace(data, groups=[group for group, *_ in parts])
            fingerprint = pool.later(lambda: data.fingerprint(table))
            self._adopt(self._learn(parts, data, pool, progress), [key for _, key, _ in parts])
            self.data_fingerprint_ = fingerprint()
        warn_unless_converged(self, "the bound")
        return self

    def _adopt(self, run: Climb, keys: list[str]) -> None:
        if not np.isfinite(run.value):
            raise ValueError(
                f"The log evidence is {run.value}. Give priors nearer the scale of the data, or "
                "leave them at their defaults."
            )
        learner = run.learner
        self._posteriors = [
            {"distribution": key, "columns": group.columns, "parameters": family.posterior()}
            for key, group, family in zip(keys, learner.data.groups, learner.families, strict=True)
        ]
        self._publish(learner)
        self.class_prior_ = learner.classes.values
        self.label_distributions_ = learner.distributions()
        self.transduction_ = self.classes_[self.label_distributions_.argmax(axis=1)]
        self.log_evidence_, self.history_ = run.value, np.array(run.history)
        self.n_iter_, self.converged_ = len(run.history), run.converged

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posteriors")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _predicted(self, X: ArrayLike, finish: Callable[[Matrix], Any]) -> np.ndarray:
        """``finish`` of the joint log densities, a block at a time."""
        check_is_fitted(self)
        table = self._table(X, reset=False)
        groups: list[Group] = []
        densities: list[LogDensity] = []
        classes: Vector = np.log(self.class_prior_)

        def predict(rows: slice) -> np.ndarray:
            with np.errstate(over="ignore", invalid="ignore"):
                logs = joint_logs(groups, densities, classes, rows)
            check_overflow(logs, first=rows.start, what="its density")
            return finish(logs)

        with workers(self.n_jobs) as pool:
            for part in self._posteriors:
                key = part["distribution"]
                kind = "gaussian" if key in _GAUSSIANS else key
                groups.append(group_of(kind, table, part["columns"]))
                densities.append(_PREDICTIVES[key](**part["parameters"]))
            cuts = pieces(groups, table.shape[0], len(classes))
            return np.concatenate(list(pool.map(predict, cuts)))

    def predict_joint_log_proba(self, X: ArrayLike) -> Matrix:
        """Return log p(row, class), with the parameters and missing cells integrated out."""
        return self._predicted(X, lambda logs: logs)

    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        """Return the log of :meth:`predict_proba`, which does not underflow."""
        return self._predicted(X, lambda logs: logs - normalised(logs)[1][:, None])

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the posterior predictive probability of each class, for each new row alone."""
        return self._predicted(X, lambda logs: normalised(logs)[0])

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each row."""
        codes = self._predicted(X, lambda logs: logs.argmax(axis=1))
        return self.classes_[codes]

    def _read_labels(self, y: ArrayLike, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        labels, unknown, marked = read_labels(self, y, n_rows)
        # The mark is a class if the labels were -1 and 1.
        marked[marked] = places_among(self.classes_, labels[marked].tolist()) < 0
        return labels, ~(unknown | marked)

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike | None = None, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total log predictive density of the rows, together with any known labels."""
        logs = self.predict_joint_log_proba(X)
        codes = np.full(len(logs), -1) if y is None else known_classes(self, y, len(logs))
        own = logs[np.arange(len(logs)), codes]
        return total_of_rows(np.where(codes < 0, normalised(logs)[1], own), sample_weight)
