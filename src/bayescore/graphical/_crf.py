"""The linear-chain conditional random field."""

import hashlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.estimator import all_or_nothing
from bayescore._core.labels import places_among
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.validation import Seed, check_choice, check_count, check_number
from bayescore._core.workers import workers
from bayescore._native import crf
from bayescore.graphical._crf_data import (
    Items,
    distinct_labels,
    read_frequency,
    read_items,
    read_labels,
)
from bayescore.graphical._crf_descent import descend
from bayescore.graphical._crf_evidence import is_affordable, laplace_evidence
from bayescore.graphical._crf_likelihood import WIDEST_TRANSITIONS, Loss, Problem, step_counts
from bayescore.graphical._crf_margin import maximize_margin
from bayescore.graphical._crf_scaling import feature_units, in_units
from bayescore.graphical._crf_unpenalised import well_conditioned
from bayescore.inference._digests import seen_fingerprint
from bayescore.inference._passes import Passes
from bayescore.inference._sequences import Sequences

_TOLERANCES = {"log": 1e-6, "hinge": 1e-2}


class LinearChainCRF(BaseEstimator):
    """P(y | x) ∝ exp(Σ_t coef[y_t] · x_t + intercept[y_t] + transitions[y_(t-1), y_t]).

    The fit minimises the summed loss + c1 Σ|w| + c2 Σw², as CRFsuite does.

    ``X`` is a list of sequences, each a list of python-crfsuite's items or a matrix, and ``y`` a
    list of lists of labels. Or ``X`` is one dense or sparse matrix cut by ``lengths``, and ``y``
    has a label a row. Answers come in the form of the question.

    Parameters
    ----------
    c1 : float
        The L1 penalty, which sets weights to exactly zero.
    c2 : float, optional
        The L2 penalty: a Gaussian prior of variance 1 / (2 c2). None is 1.
    loss : {"log", "hinge"}
        Minus the log likelihood, or the structured hinge with Hamming costs. The hinge gives no
        probabilities, and needs c1 = 0 and c2 > 0.
    min_freq : float
        A (feature, label) pair or a transition that occurs fewer times than this gets no weight.
    all_possible_states, all_possible_transitions : bool
        Whether (feature, label) pairs, and transitions, that the training data lack get weights
        too. Otherwise theirs are zero.
    standardize : bool or "auto"
        Whether the penalties apply to real features in standard units, rather than the user's.
        "auto" is False for the log loss with c1 or c2 given, as in CRFsuite, and else True. So
        on real features ``c2=1`` and ``c2=None`` are different models.
    compute_evidence : bool or "auto"
        The evidence costs two gradients a weight. "auto" computes it for small problems, going by
        the numbers of weights, positions, labels and stored values.
    tol : float, optional
        As a share of the objective: the gain of ten iterations (None is 1e-6), or for the hinge
        the duality gap (None is 1e-2).
    max_iter, n_jobs, verbose

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    transitions_ : ndarray of shape (n_classes, n_classes)
        The weight of a step from the row's label to the column's.
    history_ : ndarray
        Minus the penalised loss, at the start and after each iteration.
    duality_gap_ : float or None
        For the hinge, a bound on how far the objective is from its optimum.
    log_evidence_ : float or None
    evidence_kind_, data_fingerprint_, n_features_in_, n_iter_, converged_
    """

    def __init__(
        self,
        *,
        c1: float = 0.0,
        c2: float | None = None,
        loss: str = "log",
        min_freq: float = 0.0,
        all_possible_states: bool = False,
        all_possible_transitions: bool = False,
        standardize: bool | str = "auto",
        compute_evidence: bool | str = "auto",
        max_iter: int = 2000,
        tol: float | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.c1 = c1
        self.c2 = c2
        self.loss = loss
        self.min_freq = min_freq
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.standardize = standardize
        self.compute_evidence = compute_evidence
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_options(self) -> tuple[float, float, float]:
        check_choice("loss", self.loss, _TOLERANCES)
        for name in ("all_possible_states", "all_possible_transitions"):
            check_choice(name, getattr(self, name), (False, True))
        for name in ("standardize", "compute_evidence"):
            check_choice(name, getattr(self, name), ("auto", False, True))
        check_count("max_iter", self.max_iter)
        check_number("min_freq", self.min_freq, zero=True)
        c1 = check_number("c1", self.c1, zero=True)
        c2 = check_number("c2", 1 if self.c2 is None else self.c2, zero=True)
        if self.loss == "hinge" and (c1 or not c2):
            raise ValueError(f"loss='hinge' needs c1=0 and c2 above 0; got c1={c1} and c2={c2}.")
        tol = _TOLERANCES[self.loss] if self.tol is None else self.tol
        return c1, c2, check_number("tol", tol, zero=True)

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> Self:
        """Learn the weights. ``sample_weight`` has a frequency for each sequence."""
        c1, c2, tol = self._check_options()
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            standard = self.standardize
            if standard == "auto":
                standard = self.loss == "hinge" or (self.c2 is None and not c1)
            standard = bool(standard)
            problem = self._problem(read_items(X, lengths), y, sample_weight, standard, c2)
            # The penalties are carried into the units in which the work is done.
            shrink = np.ones(problem.size)
            if not standard:
                shrink[: problem.n_pairs] /= self._scales[problem.pair_features]
            l1, l2 = c1 * shrink, c2 * shrink * shrink
            limits: dict[str, Any] = {"tol": tol, "max_iter": self.max_iter, "progress": progress}
            if self.loss == "hinge":
                run = maximize_margin(problem, l2, **limits)
            elif not (c1 or c2):
                changed = well_conditioned(problem)
                run = descend(Loss(changed.problem, pool), l1, l2, **limits)
                run = run._replace(point=changed.restored(run.point))
            else:
                run = descend(loss := Loss(problem, pool), l1, l2, **limits)
            if reason := self._why_no_evidence(problem, c1, c2, run.converged):
                evidence: tuple[float | None, str] = None, f"none: {reason}"
            else:
                evidence = laplace_evidence(loss, run.point, run.history[-1], l2, progress)
            self.log_evidence_, self.evidence_kind_ = evidence
            self._first, self._labels = problem.first, problem.pair_labels
            self._weights, self._loss = run.point[: problem.n_pairs].copy(), self.loss
            self.transitions_, self.duality_gap_ = problem.transitions(run.point), run.gap
            self.history_, self.n_iter_ = -np.array(run.history), len(run.history) - 1
            self.converged_ = run.converged
        if not run.converged:
            scaled = not standard and (self._scales > 10).any()
            warnings.warn(
                f"LinearChainCRF stopped before its objective settled to tol={tol}. Raise max_iter "
                f"(now {self.max_iter}) or tol{', or set standardize=True' * bool(scaled)}.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def _problem(
        self, items: Items, y: Any, sample_weight: ArrayLike | None, standard: bool, c2: float
    ) -> Problem:
        """Learn the labels, the features and their units."""
        labels, frequency = read_labels(y, items), read_frequency(sample_weight, items)
        kept = np.flatnonzero((frequency > 0) & (items.lengths > 0))
        kept = kept[np.argsort(frequency[kept], kind="stable")]
        rows, frequency, lengths = items.rows_of(kept), frequency[kept], items.lengths[kept]
        labels = [labels[row] for row in rows.tolist()]
        self.classes_ = distinct_labels(labels)
        if len(self.classes_) < 2:
            raise ValueError(
                "y must have two or more distinct labels in sequences of positive weight; "
                f"got {self.classes_.tolist()}."
            )
        codes, X = places_among(self.classes_, labels), items.X[rows]
        covered = np.concatenate([[len(kept)], lengths, frequency, codes]).astype("<f8")
        self.data_fingerprint_ = hashlib.sha256(covered.data).hexdigest()
        self._shared_fingerprint = seen_fingerprint([codes[:, None]], frequency.repeat(lengths))
        self.n_features_in_ = X.shape[1]
        if hasattr(self, "feature_names_in_"):
            delattr(self, "feature_names_in_")
        self._vocabulary: dict[str, int] | None = None
        if items.form == "dicts":
            self._vocabulary = {name: j for j, name in enumerate(items.names or ())}
        elif items.names:
            self.feature_names_in_ = np.array(items.names, dtype=object)
        self._origins, scales = feature_units(X, np.repeat(frequency, lengths), centre=standard)
        # A feature that is small beside the penalty is left so, or its penalty could overflow.
        self._scales = scales if standard else np.maximum(scales, min(np.sqrt(c2), 1) + 1e-100)
        return Problem(
            in_units(X, self._origins, self._scales),
            codes,
            np.cumsum(lengths),
            frequency,
            all_states=bool(self.all_possible_states),
            all_transitions=bool(self.all_possible_transitions),
            min_freq=float(self.min_freq),
            present=X,
        )

    def _why_no_evidence(self, problem: Problem, c1: float, c2: float, converged: bool) -> str:
        costly = self.compute_evidence == "auto" and not is_affordable(problem)
        reasons = {
            "the hinge loss is not a likelihood": self.loss == "hinge",
            "an L1 penalty has no curvature at zero": c1 > 0,
            "c2=0 is an improper prior": c2 == 0,
            "compute_evidence is False": not self.compute_evidence,
            "the fit did not converge": not converged,
            f"{problem.size:,} weights make it costly; set compute_evidence=True": costly,
        }
        return next((reason for reason, holds in reasons.items() if holds), "")

    @property
    def attributes_(self) -> list[Any]:
        """The features' names, or the columns' numbers, in the order of ``coef_``."""
        check_is_fitted(self)
        if self._vocabulary is not None:
            return list(self._vocabulary)
        return list(getattr(self, "feature_names_in_", range(self.n_features_in_)))

    @property
    def coef_(self) -> csr_array:
        """The state weights in the user's units, as a sparse matrix of classes × features."""
        check_is_fitted(self)
        weights = self._weights / np.repeat(self._scales, np.diff(self._first))
        shape = self.n_features_in_, len(self.classes_)
        matrix = csr_array((weights, self._labels, self._first), shape=shape).T.tocsr()
        matrix.eliminate_zeros()
        return matrix

    @property
    def intercept_(self) -> Vector:
        """What centring features adds to each label's score. Zero unless they are standardised."""
        return self.coef_ @ -self._origins

    @property
    def state_features_(self) -> dict[tuple[Any, Any], float]:
        """``{(feature, label): weight}`` for the weights that are not zero."""
        cells, names, classes = self.coef_.tocoo(), self.attributes_, self.classes_.tolist()
        entries = zip(cells.col.tolist(), cells.row.tolist(), cells.data.tolist(), strict=True)
        return {(names[j], classes[k]): weight for j, k, weight in entries}

    @property
    def transition_features_(self) -> dict[tuple[Any, Any], float]:
        """``{(label, next label): weight}`` for the weights that are not zero."""
        check_is_fitted(self)
        classes, matrix = self.classes_.tolist(), self.transitions_
        return {(classes[i], classes[j]): float(matrix[i, j]) for i, j in np.argwhere(matrix)}

    def _read(self, X: Any, lengths: ArrayLike | None, *, probabilities: bool = False) -> Items:
        check_is_fitted(self)
        if probabilities and self._loss == "hinge":
            raise ValueError("A fit with loss='hinge' has no probabilities. Fit with loss='log'.")
        items = read_items(X, lengths, self._vocabulary or {})
        if not items.X.shape[0]:
            return items
        if (items.form == "dicts") != (self._vocabulary is not None):
            form = "a matrix" if self._vocabulary is None else "lists of feature dicts"
            raise ValueError(f"The model was fitted on {form}, so X must have that form too.")
        if items.X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {items.X.shape[1]} features, but the fit had {self.n_features_in_}."
            )
        if items.names and hasattr(self, "feature_names_in_") and items.names != self.attributes_:
            raise ValueError(f"X must have the columns {self.attributes_}; got {items.names}.")
        return items

    @contextmanager
    def _passes(self, items: Items, labels: Indices | None = None) -> Iterator[Passes]:
        """Given ``labels``, each row's scores are taken relative to that of its label."""
        X, n = in_units(items.X, self._origins, self._scales), len(self.classes_)
        rows = crf.Pattern(X.indptr, X.indices, X.shape[1])
        pairs = crf.Pattern(self._first, self._labels, n)
        # Only the hinge can leave transitions this wide, and its best path is the same rescaled.
        shrink = WIDEST_TRANSITIONS / max(np.ptp(self.transitions_), WIDEST_TRANSITIONS)
        weights = self._weights if shrink == 1 else shrink * self._weights
        matrix = np.exp(shrink * (self.transitions_ - self.transitions_.max()))

        def emissions(segment: slice, room: Matrix) -> Matrix:
            crf.scores(rows, X.data, pairs, weights, segment.start, room)
            if not -1e290 < room.min() <= room.max() < 1e290:
                row = segment.start + int(np.argmin((np.abs(room) < 1e290).all(axis=1)))
                raise ValueError(f"X is too large at {items.place(row)}: the scores overflow.")
            if labels is not None:
                room -= np.take_along_axis(room, labels[segment, None], axis=1)
            return room

        with workers(self.n_jobs) as pool:
            yield Passes(np.ones(n), matrix, emissions, Sequences(items.ends, n), pool)

    def _best_path(self, items: Items) -> Indices:
        if not items.X.shape[0]:
            return np.zeros(0, np.intp)
        with self._passes(items) as passes:
            return passes.viterbi().states

    def _named(self, items: Items, path: Indices) -> Any:
        labels = self.classes_[path]
        return labels if items.form == "matrix" else items.split(labels.tolist())

    def predict(self, X: Any, *, lengths: ArrayLike | None = None) -> Any:
        """The best path of labels: a list for each sequence, or for one matrix an array."""
        items = self._read(X, lengths)
        return self._named(items, self._best_path(items))

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        *,
        lengths: ArrayLike | None = None,
    ) -> float:
        """The share of positions that ``predict`` gets right. Weights are the sequences'."""
        items = self._read(X, lengths)
        right = places_among(self.classes_, read_labels(y, items)) == self._best_path(items)
        frequency = read_frequency(sample_weight, items)
        if not (weights := np.repeat(frequency, items.lengths)).any():
            raise ValueError("X has no position of positive weight, so there is no accuracy.")
        return float(np.average(right, weights=weights))

    def _smoothed(self, items: Items) -> Matrix:
        if not items.X.shape[0]:
            return np.zeros((0, len(self.classes_)))
        with self._passes(items) as passes:
            return passes.smooth().probabilities

    def predict_proba(self, X: Any, *, lengths: ArrayLike | None = None) -> Any:
        """Each label's probability at each position, given the whole sequence.

        An array of positions × ``classes_`` for each sequence, or for one matrix one array.
        """
        table = self._smoothed(items := self._read(X, lengths, probabilities=True))
        return table if items.form == "matrix" else items.split(table)

    def predict_marginals(self, X: Any, *, lengths: ArrayLike | None = None) -> list[Any]:
        """As ``predict_proba``, with a dict by label for each position, as in sklearn-crfsuite."""
        table = self._smoothed(items := self._read(X, lengths, probabilities=True))
        # A boxed float and its entry in a dict take the room of about eight plain ones.
        require_memory(8 * table.size, "A dict for each position", "Use predict_proba.")
        classes = self.classes_.tolist()
        dicts = [dict(zip(classes, row.tolist(), strict=True)) for row in table]
        return dicts if items.form == "matrix" else items.split(dicts)

    def log_likelihood(
        self,
        X: Any,
        y: Any,
        *,
        sample_weight: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
    ) -> float:
        """The total of log P(labels | features) over the sequences, which the weights are of."""
        items = self._read(X, lengths, probabilities=True)
        codes = places_among(self.classes_, labels := read_labels(y, items))
        for row in np.flatnonzero(codes < 0)[:1]:
            raise ValueError(
                f"y has {labels[row]!r} at {items.place(row)}, which is not among "
                f"{self.classes_.tolist()}."
            )
        frequency, total = read_frequency(sample_weight, items), 0.0
        # A pass gives one total, so there is one for each distinct weight.
        for weight in np.unique(frequency[(frequency > 0) & (items.lengths > 0)]):
            chosen = frequency == weight
            rows = slice(None) if chosen.all() else items.rows_of(np.flatnonzero(chosen))
            part = replace(items, X=items.X[rows], lengths=items.lengths * chosen)
            total += float(weight) * self._log_probability(part, codes[rows])
        return total

    def _log_probability(self, items: Items, codes: Indices) -> float:
        steps = step_counts(codes, items.ends, np.ones(len(codes)), len(self.classes_))
        true = (steps * (self.transitions_ - self.transitions_.max())).sum()
        with self._passes(items, codes) as passes:
            return min(float(true - passes.log_likelihood()), 0.0)

    def sample_paths(
        self,
        X: Any,
        *,
        n_draws: int = 1,
        lengths: ArrayLike | None = None,
        random_state: Seed = None,
    ) -> Any:
        """Exact draws from P(labels | features). Each is shaped as ``predict``'s answer."""
        items = self._read(X, lengths, probabilities=True)
        paths = np.zeros((check_count("n_draws", n_draws), 0), int)
        if items.X.shape[0]:
            with self._passes(items) as passes:
                paths = passes.sample_paths(n_draws, random_state)
        if items.form == "matrix":
            return self.classes_[paths]
        return [self._named(items, path) for path in paths]
