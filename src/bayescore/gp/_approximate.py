"""The evidence of a Gaussian process under any likelihood, by Laplace's method or EP."""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.rows import sample_indices
from bayescore._core.workers import Workers
from bayescore._native import dense
from bayescore.gp._covariance import Covariance
from bayescore.gp._evidence import Gradient, Hyperparameters, contract_band
from bayescore.gp._joint_softmax import SoftmaxCovariance
from bayescore.gp._options import TIGHT
from bayescore.gp._search import Search
from bayescore.inference._centring import corrected_mean
from bayescore.inference._laplace import Laplace, laplace
from bayescore.inference._latent import Targets
from bayescore.inference._sites import expectation_propagation
from bayescore.kernels import Kernel
from bayescore.likelihoods._binary import Binomial
from bayescore.likelihoods._regression import StudentT
from bayescore.linalg import _tiled

_PILOT_ROWS = 600  # fewer than the exact model's, as an evidence takes several factorizations
_REFINED_ROWS = 300  # from which a round of EP costs many times a step on its means


@dataclass(frozen=True)
class Table:
    """Inputs and targets, and ``kind``: "Laplace" or "EP". Each latent value has its offset."""

    X: Matrix
    targets: Targets
    kind: str
    tol: float = TIGHT  # nats a row, of which EP's error in the evidence is about a hundredth

    def __len__(self) -> int:
        return len(self.X)

    @property
    def weight(self) -> Vector:
        return self.targets.weights

    @property
    def n_classes(self) -> int:
        """Of a softmax, or 0 if there is one latent function."""
        return sum(np.shape(self.targets.offset)[1:])

    def sample(self, size: int, generator: np.random.Generator) -> Self:
        if size >= len(self):
            return self
        which, (likelihood, *columns) = sample_indices(len(self), size, generator), self.targets
        if isinstance(likelihood, Binomial):
            likelihood = Binomial(likelihood.trials[which])
        targets = Targets(likelihood, *(np.asarray(column)[which] for column in columns))
        return replace(self, X=self.X[which], targets=targets)

    def require_memory(self, remedy: str) -> None:
        job = f"{self.kind} for a Gaussian process on {len(self):,} rows"
        require_memory((5.0 + 2 * self.n_classes) * len(self) ** 2, job, remedy)


def covariance(
    kernel: Kernel, X: Matrix, workers: Workers, n_classes: int, **ways: bool
) -> Covariance:
    kind = SoftmaxCovariance if n_classes else Covariance
    return kind(kernel, X, workers, n_classes, **ways)


class ApproximateEvidence:
    """``start`` is the ``fit.restart`` of the same table at other hyperparameters."""

    def __init__(
        self,
        table: Table,
        hyperparameters: Hyperparameters,
        workers: Workers,
        start: np.ndarray | None = None,
    ) -> None:
        self.hyperparameters, targets, by_sites = hyperparameters, table.targets, table.kind == "EP"
        if targets.likelihood.variance is not None:
            likelihood = targets.likelihood.with_variance(hyperparameters.noise)
            targets = targets._replace(likelihood=likelihood)
        self._prior = prior = covariance(
            hyperparameters.kernel,
            table.X,
            workers,
            table.n_classes,
            iterative=not by_sites,
            inverting=by_sites,
        )
        if by_sites:
            self.fit = expectation_propagation(
                prior,
                targets,
                start,
                tolerance=max(np.sqrt(table.tol) / 10, 1e-9) * np.sqrt(table.weight.sum()),
                refinements=12 if len(table) >= _REFINED_ROWS else 0,
            )
        else:
            self.fit = laplace(prior, targets, start)
        gaussian: Any = self.fit.gaussian
        self.gaussian, self.value, self.jitter = gaussian, self.fit.log_evidence, gaussian.jitter

    def means(self) -> list[np.ndarray]:
        """The coefficients of the mean or mode and, for a softmax, those for its probabilities."""
        point = self.fit.point
        return [point, corrected_mean(self.fit)] if point.ndim == 2 else [point]

    def posterior(self) -> Any:
        return self.gaussian.posterior(*self.means())

    def gradient(self) -> Gradient:
        """d/dθ = sum(G * dK/dθ), with 2 G = α α' + α s' + s α' - (K + W⁻¹)⁻¹.

        s = (I + W K)⁻¹ pull is the part that comes from the moving of the mode.
        """
        fit, prior = self.fit, self._prior
        kernel, X = prior.kernel, prior.X
        alpha = fit.point.reshape(len(X), -1)
        shift = self.gaussian.step(prior.zero(), fit.pull()).reshape(alpha.shape)
        left, right = (
            np.column_stack([*a.T, *b.T]) for a, b in [(alpha, shift), (alpha + shift, alpha)]
        )
        self.gaussian.prepare_gradient()

        def contract(rows: slice) -> Vector:
            band = self.gaussian.precision_rows(rows)
            dense.multiply(left[rows], right[: rows.stop], band, transpose_b=True, alpha=-1, beta=1)
            return -contract_band(kernel, X, rows, band)

        by_kernel = prior.workers.total(contract, operator.add, _tiled.tiles(len(X)))
        noisy = fit.targets.likelihood.variance is not None
        by_noise = fit.variance_slope() if noisy and isinstance(fit, Laplace) else 0.0
        return Gradient(np.append(by_kernel, by_noise))


def evidences(table: Table, workers: Workers) -> Callable[[Hyperparameters], ApproximateEvidence]:
    """Evidences of one table, each of which begins where the last one ended."""
    memory: dict[str, np.ndarray] = {}
    # Which of a t's modes is found must depend on the hyperparameters alone.
    one_mode = not isinstance(table.targets.likelihood, StudentT)

    def evidence(hyperparameters: Hyperparameters) -> ApproximateEvidence:
        found = ApproximateEvidence(table, hyperparameters, workers, memory.get("start"))
        if one_mode and found.fit.converged:
            memory["start"] = found.fit.restart
        return found

    vars(evidence)["memory"] = memory
    return evidence


@contextmanager
def explaining_failure(method: str, kernel: Kernel) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise ValueError(
            f"{method} fails with {kernel!r}. {error} Give hyperparameters nearer the scale of "
            "the data, or leave them as None."
        ) from None


def learn(
    table: Table, lessons: Table | None, search: Search
) -> tuple[ApproximateEvidence, list[float], bool]:
    """Learn from any lessons. Return the table's evidence, the history, and whether all settled."""
    point, history, converged = None, [], True
    if lessons is not None:
        ascent = search.restarted(lessons, evidences, table.tol, _PILOT_ROWS, wary=True)
        point, history, converged = ascent.point, ascent.history, ascent.converged
    hyperparameters = search.space.at(point)
    with explaining_failure(table.kind, hyperparameters.kernel):
        evidence = ApproximateEvidence(table, hyperparameters, search.workers)
    # From a cold start, rounding can hide the mode of almost noiseless data that the search found.
    if lessons is not None and np.array_equal(lessons.weight, table.weight):
        converged = converged and evidence.value > history[-1] - 1
    return evidence, history, bool(converged and evidence.fit.converged)
