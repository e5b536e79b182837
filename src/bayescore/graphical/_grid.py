"""Ising and Potts models on a grid of pixels with four neighbours each."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bayescore._core.arrays import Vector
from bayescore._core.estimator import warn_unless_converged
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.scoring import total_of_rows
from bayescore._core.validation import (
    Seed,
    as_generator,
    check_choice,
    check_count,
    check_number,
    per_row,
)
from bayescore._core.workers import workers
from bayescore.graphical import _grid_chains, _grid_cuts, _grid_learning, _grid_loopy, _grid_past
from bayescore.graphical._answers import LogPartition
from bayescore.graphical._graph import FactorGraph
from bayescore.graphical._grid_answers import GridAssignment, GridMarginals
from bayescore.graphical._grid_graph import factor_graph, is_small, tractable_graph
from bayescore.graphical._grid_images import as_images, check_labels, checked_start
from bayescore.graphical._lattice import LARGEST, Labels, Lattice, checked_floats, compact, describe
from bayescore.graphical._propagation import DAMPING, MAX_ITER, TOL, loopy_options
from bayescore.mcmc._diagnostics import SamplingWarning

CHAINS = ("gibbs", "swendsen_wang")


class GridMRF(BaseEstimator):
    """A Markov random field of labels x on a grid, with fields h and couplings J.

    - Ising: ``p(x) = exp(sum_i h_i s_i + sum_ij J_ij s_i s_j) / Z``, where the labels 0 and 1
      stand for the spins s = -1 and +1.
    - Potts: ``p(x) = exp(sum_i h_i[x_i] + sum_ij J_ij [x_i = x_j]) / Z``.

    Each edge counts once. The model answers queries as it is given, and after ``fit`` with what
    it has learned.

    Parameters
    ----------
    fields : float or array
        Ising: a number, or shape (rows, columns). Potts: shape (labels,) or
        (rows, columns, labels). An infinite field fixes its pixel, or as a Potts -inf forbids a
        label. C-ordered float64 is read in place.
    couplings : float, or a pair (vertical, horizontal) of floats or arrays
        ``vertical[r, c]`` joins pixel (r, c) to the one below, and ``horizontal[r, c]`` to the one
        on its right. Positive couplings attract.
    shape : (rows, columns), optional
        Needed unless the fields, or the images given to ``fit``, show it.
    n_labels : int, optional
        Makes a Potts model, with up to 256 labels, even if ``fields`` is a number.
    boundary : "free" or "periodic"
    directional : bool
        Whether ``fit`` learns a coupling for each direction, or one for both.
    fit_field : bool
        Whether ``fit`` learns a field that all pixels share, which is added to ``fields``.
    prior_variance : float, optional
        Of a normal prior about zero on each learned number. None is flat.
    max_iter, tol
        ``fit`` stops when Newton's step moves no parameter by more than ``tol``.
    n_jobs, verbose
        Threads, and a progress bar, for learning and sampling.

    Attributes
    ----------
    couplings_, couplings_std_ : float, or a pair (vertical, horizontal)
    shared_field_, shared_field_std_ : float, or for Potts an array whose first entry is zero
    covariance_ : ndarray
        The sandwich estimate for the couplings and then the free entries of the shared field.
    history_ : ndarray
        The log pseudo-likelihood plus the prior's exponent, at each step.
    converged_, n_iter_
    log_evidence_, evidence_kind_
        None, and the reason: a pseudo-likelihood gives no evidence.
    """

    def __init__(
        self,
        fields: ArrayLike = 0.0,
        couplings: Any = 0.0,
        *,
        shape: tuple[int, int] | None = None,
        n_labels: int | None = None,
        boundary: str = "free",
        directional: bool = False,
        fit_field: bool = True,
        prior_variance: float | None = None,
        max_iter: int = 100,
        tol: float = 1e-7,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.fields = fields
        self.couplings = couplings
        self.shape = shape
        self.n_labels = n_labels
        self.boundary = boundary
        self.directional = directional
        self.fit_field = fit_field
        self.prior_variance = prior_variance
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _described(self, couplings: Any, seen: tuple[int, ...] | None) -> Lattice:
        """``seen`` is the images' shape, which serves if nothing else gives one."""
        fields = checked_floats("fields", self.fields)
        shape = seen if self.shape is None and fields.ndim < 2 else self.shape
        return describe(
            fields, couplings, shape=shape, n_labels=self.n_labels, boundary=self.boundary
        )

    def _lattice(self) -> Lattice:
        if not hasattr(self, "couplings_"):
            return self._described(self.couplings, None)
        lattice = self._described(self.couplings_, self._image_shape)
        if np.shape(self.shared_field_) != lattice.fields.shape[2:]:
            raise ValueError("The labels of fields or n_labels have changed since fit. Fit again.")
        if not np.any(self.shared_field_):
            return lattice
        fields = compact(lattice.fields) + self.shared_field_
        return replace(lattice, fields=np.broadcast_to(fields, lattice.fields.shape))

    def fit(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the couplings and a shared field by pseudo-likelihood.

        ``X`` is one image of labels or a stack of them, with NaN where a label is missing.
        ``sample_weight`` is how often each image occurs.
        """
        check_choice("directional", self.directional, (True, False))
        check_choice("fit_field", self.fit_field, (True, False))
        max_iter, tol = check_count("max_iter", self.max_iter), check_number("tol", self.tol)
        variance = self.prior_variance
        precision = 0.0 if variance is None else 1 / check_number("prior_variance", variance)
        if precision > LARGEST:
            raise ValueError(f"prior_variance must be at least {1 / LARGEST}; got {variance!r}.")
        images = as_images("X", X)
        lattice = self._described(0.0, images.shape[1:])
        check_labels("X", images, lattice, gaps=True)
        weights = per_row("sample_weight", sample_weight, len(images), 1.0)
        if not weights.any():
            raise ValueError("sample_weight is zero for every image. Give one a weight.")
        problem = _grid_learning.Problem(
            lattice, images, weights, bool(self.directional), bool(self.fit_field)
        )
        with workers(self.n_jobs) as team:
            fit = _grid_learning.learn(problem, precision, max_iter, tol, team, self.verbose)
        errors = np.sqrt(np.diag(fit.covariance))
        self.couplings_, self.shared_field_ = problem.split(fit.point)
        self.couplings_std_, self.shared_field_std_ = problem.split(errors)
        self.covariance_, self.history_ = fit.covariance, np.array(fit.history)
        self.converged_, self.n_iter_ = fit.converged, len(fit.history) - 1
        self.log_evidence_ = None
        self.evidence_kind_ = "none: a pseudo-likelihood is not a likelihood"
        self._image_shape = lattice.shape
        warn_unless_converged(self, "the parameters")
        return self

    def to_factor_graph(self) -> FactorGraph:
        """Return the same distribution, with pixel (r, c) as the variable ``r * columns + c``."""
        return factor_graph(self._lattice())

    def log_weight(self, X: ArrayLike) -> float | Vector:
        """Return ``log p(x) + log Z`` for an image, or for each of a stack."""
        lattice, images = self._lattice(), as_images("X", X)
        check_labels("X", images, lattice)
        values = np.array([lattice.log_weight(image.astype(np.uint8)) for image in images])
        return float(values[0]) if np.ndim(X) == 2 else values

    def log_likelihood(
        self, X: ArrayLike, *, sample_weight: ArrayLike | None = None, method: str = "exact"
    ) -> float:
        """Return the total log probability of images, with log Z by ``method``."""
        values = np.atleast_1d(self.log_weight(X))
        return total_of_rows(values - self.log_partition(method=method), sample_weight)

    def sample(
        self,
        n_samples: int = 1,
        *,
        method: str = "auto",
        n_warmup: int = 200,
        thin: int = 1,
        x0: ArrayLike | None = None,
        max_sweeps: int = 4096,
        random_state: Seed = None,
    ) -> Labels:
        """Return images of labels, as bytes of shape (n_samples, rows, columns).

        "exact" and "cftp" give exact, independent draws: the first on a small grid, the second by
        coupling from at most ``max_sweeps`` in the past. "auto" takes one of them, or refuses.
        "gibbs" and "swendsen_wang" run one chain from the image ``x0``, for ``n_warmup`` sweeps
        and then ``thin`` for each draw, and do not check that it has mixed.
        """
        check_choice("method", method, ("auto", "exact", "cftp", *CHAINS))
        n_samples, thin = check_count("n_samples", n_samples), check_count("thin", thin)
        n_warmup = check_count("n_warmup", n_warmup, 0)
        max_sweeps = check_count("max_sweeps", max_sweeps, _grid_past.FIRST_SWEEPS)
        lattice, generator = self._lattice(), as_generator(random_state)
        if x0 is not None and method not in CHAINS:
            raise ValueError(
                f"method={method!r} takes no x0: its draws depend on none. Use method='gibbs'."
            )
        if method == "auto":
            method = _exact_sampler(lattice)
        first = None if x0 is None else checked_start(x0, lattice)
        _grid_chains.check_method(lattice, method)
        shape = (n_samples, *lattice.shape)
        require_memory(
            (n_samples + 1) * lattice.shape[0] * lattice.shape[1] / 8,
            f"Keeping {n_samples:,} images",
            "Draw fewer at a time, and pass the last as x0.",
        )
        if method == "exact":
            with tractable_graph(lattice) as graph:
                draws = graph.sample(n_samples, random_state=generator)
            return draws.astype(np.uint8).reshape(shape)
        images = np.empty(shape, np.uint8)
        with workers(self.n_jobs) as team:
            if method == "cftp":
                _grid_past.sample(lattice, images, max_sweeps, generator, team, self.verbose)
                return images
            chain = _grid_chains.Chain(lattice, method, first, generator, team)
            with Progress(self.verbose, n_warmup + thin * n_samples) as progress:
                chain.advance(n_warmup, progress)
                for image in images:
                    chain.advance(thin, progress)
                    image[...] = chain.labels
        return images

    def marginals(
        self,
        *,
        method: str = "auto",
        n_draws: int = 1000,
        n_warmup: int = 200,
        n_chains: int = 4,
        random_state: Seed = None,
        damping: float = DAMPING,
        max_iter: int = MAX_ITER,
        tol: float = TOL,
    ) -> GridMarginals:
        """Return each pixel's label ``probabilities``, and the ``method`` that found them.

        "auto" is "exact" on a small grid and otherwise "loopy", which takes ``damping``,
        ``max_iter`` and ``tol``. "gibbs" and "swendsen_wang" run ``n_chains`` chains, each for
        ``n_warmup`` and then ``n_draws`` sweeps, and warn if these disagree.
        """
        check_choice("method", method, ("auto", "exact", "loopy", *CHAINS))
        options = loopy_options(damping, max_iter, tol)
        n_draws = check_count("n_draws", n_draws, _grid_chains.N_BATCHES)
        n_warmup, generator = check_count("n_warmup", n_warmup, 0), as_generator(random_state)
        n_chains = check_count("n_chains", n_chains, 2)
        lattice = self._lattice()
        if method == "exact" or (method == "auto" and is_small(lattice)):
            with tractable_graph(lattice) as graph:
                found = graph.marginals(method="exact")
            return GridMarginals(np.reshape(list(found.values()), (*lattice.shape, -1)), "exact")
        if method not in CHAINS:
            beliefs = _grid_loopy.sum_product(lattice, **options)
            return GridMarginals(beliefs.marginals, "loopy", beliefs.converged, beliefs.n_iter)
        with workers(self.n_jobs) as team:
            probabilities, errors, mixed = _grid_chains.marginals(
                lattice, method, n_draws, n_warmup, n_chains, generator, team, self.verbose
            )
        if not mixed:
            clusters = method == "gibbs" and lattice.attractive
            other = ", or use method='swendsen_wang'" if clusters else ""
            warnings.warn(
                "Chains from different starts disagree, so the marginals may be far off. "
                f"Raise n_warmup (now {n_warmup}) and n_draws (now {n_draws}){other}.",
                SamplingWarning,
                stacklevel=2,
            )
        return GridMarginals(probabilities, method, mixed, n_draws, errors)

    def log_partition(
        self,
        *,
        method: str = "auto",
        damping: float = DAMPING,
        max_iter: int = MAX_ITER,
        tol: float = TOL,
    ) -> LogPartition:
        """Return log Z: "exact", which "auto" is on a small grid, or Bethe's by "loopy"."""
        check_choice("method", method, ("auto", "exact", "loopy"))
        options = loopy_options(damping, max_iter, tol)
        lattice = self._lattice()
        if method == "exact" or (method == "auto" and is_small(lattice)):
            with tractable_graph(lattice) as graph:
                return graph.log_partition(method="exact")
        beliefs = _grid_loopy.sum_product(lattice, **options)
        ordered = _grid_loopy.ordered_log_partition(lattice, **options)
        answer = LogPartition(max(beliefs.log_partition, ordered))
        answer.method, answer.kind = "loopy", "Bethe"
        answer.converged, answer.n_iter = beliefs.converged, beliefs.n_iter
        return answer

    def most_probable(
        self,
        *,
        method: str = "auto",
        damping: float = DAMPING,
        max_iter: int = MAX_ITER,
        tol: float = TOL,
    ) -> GridAssignment:
        """Return the best ``labels`` that ``method`` finds, and whether they are ``optimal``.

        "cuts" needs attractive couplings, and is optimal for two labels. "exact" needs a small
        grid. "auto" takes one that is optimal if it can, then "cuts", and last "loopy".
        """
        check_choice("method", method, ("auto", "exact", "cuts", "loopy"))
        options = loopy_options(damping, max_iter, tol)
        lattice = self._lattice()
        binary = lattice.n_labels == 2
        if method == "auto":
            method = "cuts" if lattice.attractive else "loopy"
            if is_small(lattice) and not (binary and method == "cuts"):
                method = "exact"
        converged, n_iter = True, 0
        if method == "exact":
            with tractable_graph(lattice) as graph:
                states = graph.most_probable(method="exact")
            labels = np.array(list(states.values()), np.uint8).reshape(lattice.shape)
        elif method == "cuts":
            labels = _grid_cuts.most_probable(lattice)
        else:
            labels, converged, n_iter = _grid_loopy.max_product(lattice, **options)
        optimal = {"exact": True, "cuts": binary, "loopy": min(lattice.shape) == 1}[method]
        value = lattice.log_weight(labels)
        return GridAssignment(labels, value, method, optimal, converged, n_iter)


def _exact_sampler(lattice: Lattice) -> str:
    if is_small(lattice):
        return "exact"
    if lattice.attractive and lattice.n_labels == 2:
        return "cftp"
    obstacle = f"{lattice.n_labels} labels" if lattice.attractive else "a negative coupling"
    chains = "'swendsen_wang' or 'gibbs'" if lattice.attractive else "'gibbs'"
    raise ValueError(
        f"method='auto' gives only exact draws, and has none for a grid of shape {lattice.shape} "
        f"with {obstacle}. Run a Markov chain with method={chains}."
    )
