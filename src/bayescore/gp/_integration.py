"""Hyperparameters integrated out: their prior, NUTS on the evidence, and the kept draws."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.progress import Progress
from bayescore._core.validation import as_floats, check_choice, check_count
from bayescore._core.workers import Workers
from bayescore.gp._approximate import ApproximateEvidence, covariance
from bayescore.gp._evidence import Evidence, Hyperparameters
from bayescore.gp._search import Search
from bayescore.gp._space import Space
from bayescore.kernels import Kernel
from bayescore.mcmc import Trace, nuts

Hyperprior = Mapping[str, tuple[Any, Any]] | None

_LOG_SDS = {"length": 1.5, "period": 0.5, "size": 2.5, "noise": 3.0}
_N_CHAINS = 4


@dataclass(frozen=True)
class HyperparameterDraws:
    """Hyperparameters to average over: a row of the kernel's values and the noise for each draw.

    An approximate posterior is kept as its coefficients and curvatures, which are O(n) numbers, and
    is factorized again when it is used. A softmax has two sets of coefficients.
    """

    values: Matrix
    coefficients: np.ndarray | None
    curvatures: np.ndarray | None

    def __len__(self) -> int:
        return len(self.values)

    def hyperparameters(self, kernel: Kernel) -> list[Hyperparameters]:
        return [Hyperparameters(kernel._with_values(v[:-1]), float(v[-1])) for v in self.values]

    def posteriors(self, kernel: Kernel, X: Matrix, workers: Workers) -> Iterator[Any]:
        """Of an approximate model."""
        assert self.coefficients is not None
        assert self.curvatures is not None
        n_classes = sum(self.curvatures.shape[2:])
        for drawn, coefficients, curvature in zip(
            self.hyperparameters(kernel), self.coefficients, self.curvatures, strict=True
        ):
            prior = covariance(drawn.kernel, X, workers, n_classes)
            yield prior.given(curvature).posterior(*coefficients)


def check_options(estimator: Any) -> None:
    check_choice("integrate", estimator.integrate, (True, False))
    check_count("n_draws", estimator.n_draws, 4)
    check_count("n_averaged", estimator.n_averaged)
    if not isinstance(estimator.hyperprior, Mapping | None):
        raise ValueError(
            f"hyperprior must be a dict, name: (median, sd of the log); got "
            f"{estimator.hyperprior!r}."
        )
    if estimator.hyperprior and not estimator.integrate:
        raise ValueError("hyperprior is used only by integrate=True. Set that, or drop it.")


def log_normals(space: Space, hyperprior: Hyperprior) -> tuple[Vector, Vector]:
    """The prior's means and sds in the space's coordinates."""
    if not space.free.any():
        raise ValueError("integrate=True, but every hyperparameter is fixed. Free one, or drop it.")
    pairs = np.ones((2, len(space.free)))
    pairs[:, space.free] = space.values(space.start)[space.free], [_LOG_SDS[r] for r in space.roles]
    spans = {name: span for name, span in space.spans().items() if space.free[span].any()}
    for name, pair in (hyperprior or {}).items():
        if name not in spans:
            raise ValueError(f"hyperprior has {name!r}; the free ones are {', '.join(spans)}.")
        try:
            for row, given in zip(pairs, pair, strict=True):
                row[spans[name]] = as_floats(name, given)
            valid = bool(((pairs > 0) & np.isfinite(pairs)).all())
        except (TypeError, ValueError):
            valid = False
        if not valid:
            raise ValueError(
                f"hyperprior[{name!r}] must be (median, sd of the log), each a positive number or "
                f"one for each value; got {pair!r}."
            )
    medians, sds = pairs[:, space.free]
    return np.log(medians) / space.unit, sds / space.unit


def _names(space: Space) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name, span in space.spans().items():
        if (free := space.free[span]).all():
            shapes[name] = () if len(free) == 1 else free.shape
        else:
            shapes |= {f"{name}[{j}]": () for j in np.flatnonzero(free)}
    return shapes


class _Density:
    """The log posterior of a point of the space. It depends on no earlier point, and pickles.

    So a chain can go on in another process. Every approximation begins where ``start``'s ended.
    """

    def __init__(
        self,
        search: Search,
        evidence: Callable[[Hyperparameters], Evidence],
        means: Vector,
        sds: Vector,
        start: Vector,
    ) -> None:
        self._search, self._evidence, self._means, self._sds = search, evidence, means, sds
        self._last: dict[bytes, Evidence | None] = {}
        search.evaluate(lambda: evidence(search.space.at(start)))
        self._anchor = dict(getattr(evidence, "memory", {}))

    def __getstate__(self) -> dict[str, Any]:
        search = copy.copy(self._search)
        search.progress = Progress(False)
        return vars(self) | {"_search": search, "_last": {}}

    def forget(self) -> None:
        self._last.clear()
        (memory := getattr(self._evidence, "memory", {})).clear()
        memory.update(self._anchor)

    def _at(self, point: Vector) -> Evidence | None:
        if (key := point.tobytes()) not in self._last:
            self.forget()
            search = self._search
            self._last[key] = search.evaluate(lambda: self._evidence(search.space.at(point)))
        return self._last[key]

    def __call__(self, point: Vector) -> float:
        if (found := self._at(point)) is None:
            return -np.inf
        return found.value - (((point - self._means) / self._sds) ** 2).sum() / 2

    def gradient(self, point: Vector) -> Vector:
        found = self._at(point)
        slope = 0.0 if found is None else self._search.space.slope(found.gradient().values)
        return slope - (point - self._means) / self._sds**2


def integrate(
    estimator: Any,
    search: Search,
    fitted: Hyperparameters,
    lesson_evidence: Callable[[Hyperparameters], Evidence],
    evidence: Callable[[Hyperparameters], ApproximateEvidence] | None = None,
) -> tuple[Trace, HyperparameterDraws]:
    """Sample with the estimator's options. ``evidence`` is for an approximate model's own rows."""
    space, (means, sds) = search.space, log_normals(search.space, estimator.hyperprior)
    # The evidence's peak may be at a bound, or far out in the prior's tail.
    margin = 1e-3 * np.minimum(space.box[1] - space.box[0], 100)
    start = np.clip(space.point(fitted), means - 3 * sds, means + 3 * sds)
    start = np.clip(start, space.box[0] + margin, space.box[1] - margin)
    search.progress.stage("drawing hyperparameters")
    density = _Density(search, lesson_evidence, means, sds, start)
    run = nuts(
        density,
        start,
        gradient=density.gradient,
        n_draws=estimator.n_draws,
        n_warmup=max(estimator.n_draws // 2, 20),
        target_acceptance=0.9,  # the user has no option with which to cure a divergence
        max_depth=6,  # which bounds the cost where an evidence has steps, as a t's may
        n_chains=_N_CHAINS,
        bounds=[tuple(ends) for ends in space.box.T],
        names=_names(space),
        random_state=search.generator,
        n_jobs=1,  # an evidence has the threads
    )
    density.forget()
    trace = Trace(np.exp(run.draws * space.unit), _names(space))
    trace.stats, trace.info = run.stats, run.info
    del trace.stats["log_density"]  # which is that of other coordinates
    points = run.draws.reshape(-1, len(start))
    count = min(estimator.n_averaged, len(points))
    kept = points[(2 * np.arange(count) + 1) * len(points) // (2 * count)]
    values = np.array([space.values(point) for point in kept])
    if evidence is None:
        return trace, HyperparameterDraws(values, None, None)
    fits = (evidence(space.at(point)) for point in kept)
    states = np.array([(found.gaussian.curvature, *found.means()) for found in fits])
    return trace, HyperparameterDraws(values, states[:, 1:].copy(), states[:, 0].copy())
