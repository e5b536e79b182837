"""Boltzmann machines, restricted and fully visible."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import logit
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.sparse import as_sparse, symmetric
from bayescore._core.validation import as_finite, check_count
from bayescore.graphical._boltzmann_base import BaseBoltzmann
from bayescore.graphical._boltzmann_energies import Generator, Restricted, Visible

_LARGEST = 1e100  # sums of parameters must not overflow


def _given(name: str, values: ArrayLike | None, length: int | None = None) -> np.ndarray:
    """A copy of a matrix, or of a vector of that length, which is zero by default."""
    if values is None and length is not None:
        return np.zeros(length)
    array = as_finite(name, [] if values is None else values, 2 if length is None else 1)
    if not array.size or length not in (None, len(array)):
        wanted = "not be empty" if length is None else f"have {length} values"
        raise ValueError(f"{name} must {wanted}; got shape {array.shape}.")
    if (largest := np.abs(array).max()) > _LARGEST:
        raise ValueError(f"{name} must be at most {_LARGEST:g} in size; got {largest:g}.")
    return array.copy()


@dataclass(eq=False, repr=False)
class RestrictedBoltzmannMachine(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseBoltzmann):
    """p(v, h) = exp(b'v + c'h + h'Wv) / Z, for visible units v and hidden units h, each 0 or 1.

    Parameters
    ----------
    n_components : int
        The number of hidden units.
    n_steps : int
        Gibbs sweeps for each update: the k of CD-k.
    persistent : bool
        Carry the chains from one update to the next. Otherwise they start from the batch, which
        is biased.
    batch_size : int
        Rows in an update, and the number of chains.
    learning_rate : float, optional
        About the most that a weight moves in one update, at first. The default falls with the
        number of units.
    prior_variance : float
        Of the Gaussian prior on each weight.
    binarize : float, optional
        Values above it are 1 and the others 0. Without it, X must hold only 0 and 1.
    max_iter : int
        The most rounds. A round is a pass's worth of updates, but from 100 to 1,000 of them.
    tol : float
        Three rounds that raise ``history_`` by less than this are a plateau, and halve the
        learning rate. The fit has converged at the fifth.
    n_particles, n_temperatures : int
        The chains of annealed importance sampling, and the steps of each. ``fit`` ends with it,
        unless log Z is quick to sum.
    warm_start : bool
        Go on from the fitted or given parameters, if there are any.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        Threads for log Z, scores and samples. The results do not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    components_ : array of shape (n_components, n_columns)
        W.
    intercept_visible_, intercept_hidden_ : array
        b and c.
    history_ : array of shape (n_iter_,)
        The log pseudo-likelihood per cell after each round, on a fixed sample of cells.
    n_iter_, converged_
    log_evidence_, log_evidence_error_, evidence_kind_, data_fingerprint_
        The log likelihood less BIC's penalty, with the error that it has from log Z.
    """

    n_components: int = 64

    @classmethod
    def from_parameters(
        cls,
        *,
        components: ArrayLike,
        intercept_visible: ArrayLike | None = None,
        intercept_hidden: ArrayLike | None = None,
        **options: Any,
    ) -> Self:
        """Return a machine that is ready to use. The intercepts are zero by default."""
        weights = _given("components", components)
        visible = _given("intercept_visible", intercept_visible, weights.shape[1])
        hidden = _given("intercept_hidden", intercept_hidden, len(weights))
        if (count := options.pop("n_components", len(weights))) != len(weights):
            raise ValueError(f"components has {len(weights)} rows; got n_components={count!r}.")
        return cls(len(weights), **options)._adopt(Restricted(weights, visible, hidden))

    def _shape(self) -> tuple[int, int]:
        return check_count("n_components", self.n_components), self.n_features_in_

    def _start(self, means: Vector, generator: Generator) -> Restricted:
        weights = generator.normal(0, 0.01, self._shape())
        return Restricted(weights, logit(means) - weights.sum(axis=0) / 2, -weights @ means)

    def _energy(self) -> Restricted:
        return Restricted(self.components_, self.intercept_visible_, self.intercept_hidden_)

    def _set_energy(self, energy: Restricted) -> None:
        self.components_, self.intercept_visible_, self.intercept_hidden_ = energy

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def transform(self, X: ArrayLike) -> Matrix:
        """Return the probability that each hidden unit is on, given each row."""
        check_is_fitted(self)
        return self._by_blocks(X, self._energy().hidden_means, (len(self.components_),))


class BoltzmannMachine(BaseBoltzmann):
    """p(v) = exp(b'v + v'Wv / 2) / Z, for units v that are each 0 or 1, and all visible.

    The options are those of :class:`RestrictedBoltzmannMachine`, without ``n_components``.

    Attributes
    ----------
    couplings_ : array of shape (n_columns, n_columns)
        W, which is symmetric and zero on its diagonal.
    intercept_ : array of shape (n_columns,)
        b.
    history_, n_iter_, converged_
    log_evidence_, log_evidence_error_, evidence_kind_, data_fingerprint_
    """

    @classmethod
    def from_parameters(
        cls, *, couplings: ArrayLike, intercept: ArrayLike | None = None, **options: Any
    ) -> Self:
        """Return a machine that is ready to use. The intercept is zero by default."""
        given = as_sparse("couplings", _given("couplings", couplings))
        weights = symmetric("couplings", given, np.ones(given.shape[0])).toarray()
        for unit in np.flatnonzero(weights.diagonal())[:1]:
            raise ValueError(
                f"couplings must be zero on its diagonal; got {weights[unit, unit]} at unit "
                f"{unit}. Add half of it to that unit's intercept."
            )
        biases = _given("intercept", intercept, len(weights))
        return cls(**options)._adopt(Visible(weights, biases))

    def _shape(self) -> tuple[int, int]:
        return self.n_features_in_, self.n_features_in_

    def _start(self, means: Vector, generator: Generator) -> Visible:
        return Visible(np.zeros(self._shape()), logit(means))

    def _energy(self) -> Visible:
        return Visible(self.couplings_, self.intercept_)

    def _set_energy(self, energy: Visible) -> None:
        self.couplings_, self.intercept_ = energy
