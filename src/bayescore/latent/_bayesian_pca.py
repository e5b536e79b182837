"""Variational Bayesian PCA, which finds its own dimension."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from bayescore._core.progress import Progress
from bayescore._core.validation import as_finite, check_count, check_number
from bayescore._core.workers import Workers
from bayescore.inference._em import Climb, climb
from bayescore.latent._factor_model import FactorModel, most_factors
from bayescore.latent._factors import Factors
from bayescore.latent._likelihood import first_guess, improved
from bayescore.latent._point_models import explained
from bayescore.latent._principal import likely_dimension
from bayescore.latent._problem import Problem
from bayescore.latent._table import Table
from bayescore.latent._variational import Bound, Gamma, Prior, strengths

_FIRST_WIDTH, _MARGIN = 16, 4  # the fewest factors to start with, and how many beyond a guess
_VAGUE_SHAPE, _FLOOR = 1e-3, 1e-8
_TRIAL_STEPS = 5


def _pair(name: str, value: Any, parts: str) -> tuple[Any, Any]:
    if not (
        isinstance(value, tuple | list | np.ndarray) and np.iterable(value) and len(value) == 2
    ):
        raise ValueError(f"{name} must be None or a pair, ({parts}); got {value!r}.")
    return value[0], value[1]


@dataclass(eq=False, repr=False)
class BayesianPCA(FactorModel):
    """Probabilistic PCA with W[:, k] ~ N(0, I / α[k]), and priors on α, μ and 1 / σ².

    Variational Bayes integrates over them all, and components that do not raise its lower bound
    are dropped. The default priors are vague, and relative to the data.

    Parameters
    ----------
    n_components : int, optional
        The most components. By default there is no limit.
    component_precision_prior, noise_precision_prior : (shape, rate), optional
        The gamma priors on each α[k] and on 1 / σ².
    mean_prior : (mean, variance), optional
        The normal prior on μ. The mean is a number or one for each column; the variance, a number.

    Attributes
    ----------
    n_components_ : int
        How many components were kept. It is 0 if the data look like noise.
    components_ : array of shape (n_components_, n_columns)
        The posterior mean of the transpose of W, longest first.
    mean_ : array of shape (n_columns,)
    noise_variance_ : float
        1 / E[1 / σ²].
    explained_variance_, explained_variance_ratio_ : array of shape (n_components_,)
        The variance along each component, noise included, and its share of the total.
    posterior_std_ : dict
        The standard deviations of "components" and "mean".
    history_ : array of shape (n_iter_ + 1,)
        The lower bound at the start and after each step.
    converged_ : bool
    log_evidence_, evidence_kind_
        The "lower bound".
    """

    n_components: int | None = None
    _: KW_ONLY
    component_precision_prior: tuple[float, float] | None = None
    noise_precision_prior: tuple[float, float] | None = None
    mean_prior: tuple[Any, float] | None = None

    def _prior(self, problem: Problem) -> Prior:
        """The prior, in the problem's units."""
        centre, unit = problem.centre, problem.scale[0]

        def gamma(name: str) -> Gamma:
            if getattr(self, name) is None:
                return Gamma(_VAGUE_SHAPE, _VAGUE_SHAPE * problem.floor)
            shape, rate = _pair(name, getattr(self, name), "shape, rate")
            shape = check_number(f"The shape of {name}", shape)
            return Gamma(shape, check_number(f"The rate of {name}", rate) / unit**2)

        mean, variance = centre, 1.0
        if self.mean_prior is not None:
            mean, variance = _pair("mean_prior", self.mean_prior, "mean, variance")
            variance = check_number("The variance of mean_prior", variance) / unit**2
            mean = as_finite("The mean of mean_prior", np.atleast_1d(mean), 1)
            if len(mean) not in (1, len(centre)):
                raise ValueError(
                    f"The mean of mean_prior must be a number, or one for each of {len(centre)} "
                    f"columns; got {len(mean)}."
                )
        gammas = gamma("component_precision_prior"), gamma("noise_precision_prior")
        return Prior(*gammas, variance, (mean - centre) / unit)

    def _climb(self, learner: Bound, max_iter: int, progress: Progress | None = None) -> Climb:
        n_values = learner.problem.n_values
        report = progress.step if progress else lambda value: None
        return climb(learner, tol=self.tol, max_iter=max_iter, n_values=n_values, report=report)

    def _settle(self, point: Factors, prior: Prior, problem: Problem, progress: Progress) -> Climb:
        """Climb, and then go on without the weakest component for as long as that is better."""
        run = self._climb(Bound.start(point, prior, problem), self.max_iter, progress)
        while run.converged and (k := run.learner.factors.n_factors):
            kept = np.arange(k) != strengths(run.learner.factors).argmin()
            trial = self._climb(run.learner.keeping(kept), _TRIAL_STEPS)
            left = self.max_iter - len(run.history)
            if trial.value <= run.value or left < 1:
                break
            rest = self._climb(trial.learner, left, progress)
            run = replace(rest, history=run.history + rest.history)
        return run

    def _search(
        self, most: int, warm: Factors | None, prior: Prior, problem: Problem, progress: Progress
    ) -> Climb:
        table, pool = problem.table, problem.pool
        if warm is not None and 0 < warm.n_factors <= (self.n_components or most):
            return self._settle(warm, prior, problem, progress)
        width, best = self.n_components, None
        if width is None:
            # Too few components would leave so much noise that none might seem worth keeping.
            likely = likely_dimension(table, table.useful_weight, problem.floor, pool)
            width = max(_FIRST_WIDTH, likely + _MARGIN)
        width = min(width, most)
        while True:
            self._require_room(table, width)
            progress.stage(f"from {width} components")
            point = first_guess(problem, width)
            if table.has_gaps and width:
                # Filled gaps look like noise, under which weak components would be dropped.
                point = improved(point, problem)
            run = self._settle(point, prior, problem, progress)
            if best is not None and run.value <= best.value:
                return best
            best = run
            if self.n_components or width == most or run.learner.factors.n_factors < width:
                return best
            width = min(2 * width, most)

    def _learn(
        self, table: Table, warm: Factors | None, pool: Workers, progress: Progress
    ) -> Climb:
        if self.n_components is not None:
            check_count("n_components, unless None,", self.n_components)
        most = most_factors(table, None)
        problem = Problem.of(table, pool, tied=True, floor=_FLOOR, tol=self.tol)
        warm = None if warm is None else problem.inward(warm)
        run = self._search(most, warm, self._prior(problem), problem, progress)
        found = run.learner.factors
        # The bound holds in the axes that it was climbed in, so only their order and signs change.
        order = np.argsort(-np.square(found.loadings).sum(axis=0), kind="stable")
        found = problem.outward(found.rotated(np.eye(len(order))[:, order]).signed())
        self._adopt(found)
        self.n_components_, self._spread = found.n_factors, found.spread
        self.explained_variance_, self.explained_variance_ratio_ = explained(found)
        assert found.spread is not None
        sd = np.sqrt(np.diagonal(found.spread, axis1=1, axis2=2)).T * np.ones(table.n_columns)
        self.posterior_std_ = {"components": sd[:-1].copy(), "mean": sd[-1].copy()}
        self._record(run, table, bound=True)
        return run

    def _belief(self) -> Factors:
        return replace(self._point(), spread=self._spread)
