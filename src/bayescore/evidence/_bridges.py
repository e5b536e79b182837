"""The evidence from Markov chains: bridge sampling, and stepping stones along a ladder."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit

from bayescore._core.arrays import Matrix
from bayescore._core.validation import Seed, as_generator
from bayescore._core.workers import workers
from bayescore.evidence._proposals import Batches, Student
from bayescore.evidence._result import Evidence, require_proper, within_share
from bayescore.mcmc import SamplingWarning, Trace, parallel_tempering
from bayescore.mcmc._chains import warned
from bayescore.mcmc._density import PLAIN, total
from bayescore.mcmc._diagnostics import mcse
from bayescore.mcmc._names import Bounds
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._target import LogDensity, Target

_DOF = 30.0
_MOST_DRAWS = 100_000
_UNSOUND = "The evidence is no sounder than the trace."


def _error_of_mean(series: Matrix) -> float:
    return mcse(series) if np.ptp(series) else 0.0


def _agrees(trace: Trace, where: Any, values: np.ndarray) -> bool:
    """Whether the sampler saw these log densities, up to a constant."""
    if "log_density" not in trace.stats:
        return True
    # Gibbs sampling has no need of a model's free coordinates, so it leaves out their Jacobian.
    recorded = trace.stats["log_density"]
    versions = (x[where].ravel() for x in (recorded, recorded + trace.stats.get("log_jacobian", 0)))
    return any(np.ptp(values - x) <= 1e-3 + 1e-9 * np.abs(x).max() for x in versions)


def bridge(
    log_density: LogDensity,
    trace: Trace,
    *,
    bounds: Bounds = None,
    vectorized: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Evidence:
    """Return the evidence by Meng and Wong's optimal bridge between the draws and a Student t.

    The first half of each chain fits the t, and the second half makes the estimate, whose error
    allows for their autocorrelation. ``log_density`` may differ from the sampled one by a constant.
    ``bounds`` and ``vectorized`` are the run's own unless given.
    """
    if not isinstance(trace, Trace):
        raise TypeError(f"bridge(log_density, trace) needs a Trace; got a {type(trace).__name__}.")
    require_proper(log_density)
    given, target = trace, log_density if isinstance(log_density, Target) else None
    trace = target._sampled(trace) if target else trace
    n_chains, n_draws, size = trace.draws.shape
    if n_draws < 8 or n_chains * n_draws < 4 * size:
        raise ValueError(f"{n_chains} chains of {n_draws} draws are too few for {size} values.")
    if bounds is None and np.isfinite(trace._limits).any():
        bounds = trace._limits.T
    vectorized, first = vectorized or trace._vectorized, trace.draws[0, :1].copy()
    # A function that was written for NUTS may return its gradient too.
    paired = callable(log_density) and isinstance(
        log_density(first if vectorized else first[0]), tuple
    )
    names = trace._shapes if trace is given else None
    form = {"bounds": bounds, "names": names, "vectorized": vectorized}
    posterior = Posterior(log_density, size, gradient=paired, **form)  # type: ignore[arg-type]
    for j in np.flatnonzero(
        [(x == x.round()).all() and np.abs(x).max() < 2**40 for x in trace.draws.T]
    )[:1]:
        raise ValueError(
            f"{trace.names[j]} takes only whole numbers, and bridge needs continuous values."
        )
    step, generator = n_chains * n_draws // (2 * _MOST_DRAWS) + 1, as_generator(random_state)
    halves = np.s_[:, : n_draws // 2 : step], np.s_[:, n_draws // 2 :: step]
    early, late = (
        posterior.unconstrained(trace.draws[h].reshape(-1, size), "Draw") for h in halves
    )
    proposal = Student.fitted(early, _DOF)
    with workers(posterior.threads(n_jobs)) as pool:
        evaluate = Batches(posterior, pool)
        parts, (points, logs) = evaluate(late), proposal.sample(len(late), generator)
        theirs = total(evaluate(points)) - logs
    if not (np.isfinite(parts).all() and _agrees(trace, halves[1], parts[:, PLAIN])):
        raise ValueError("The trace was not drawn from this log density.")
    ours = (total(parts) - proposal.log_density(proposal.whiten(late))).reshape(n_chains, -1)
    centre = np.median(ours)
    # The chains' share of the information, from the autocorrelation of a bounded summary.
    summary = expit(centre - ours)
    odds = np.log(
        min(summary.var() / max(_error_of_mean(summary) ** 2, 1e-300) / ours.size + 1e-9, 1)
    )

    def terms(log_evidence: float) -> tuple[np.ndarray, Matrix]:
        return expit(theirs - log_evidence + odds) / np.exp(odds), expit(log_evidence - ours - odds)

    def imbalance(log_evidence: float) -> float:
        a, b = terms(log_evidence)
        return float(a.mean() - b.mean())

    if not imbalance(centre - 500) > 0 > imbalance(centre + 500):
        raise ValueError("The draws and a t fitted to them do not overlap. Use evidence.smc.")
    estimate = brentq(imbalance, centre - 500, centre + 500, xtol=1e-12)
    a, b = terms(estimate)
    error = float(
        np.hypot(a.std(ddof=1) / np.sqrt(a.size) / a.mean(), _error_of_mean(b) / b.mean())
    )
    warned(given, _UNSOUND)
    if error > 0.25:
        message = "The draws and a t fitted to them barely overlap, so the error may be too small."
        warnings.warn(
            f"{message} Take more draws, or use evidence.smc.", SamplingWarning, stacklevel=2
        )
    return Evidence(float(estimate), error, "bridge sampling")


def tempered(target: LogDensity | Trace, x0: ArrayLike | None = None, **options: Any) -> Evidence:
    """Return the evidence by stepping stones, from a trace of parallel tempering.

    Given a log density instead, it runs :func:`bayescore.mcmc.parallel_tempering` on it first, with
    the other arguments. Each ratio of neighbouring rungs is bridged from both sides.
    """
    if not isinstance(trace := target, Trace):
        require_proper(target)
        trace = parallel_tempering(target, x0, **options)
    elif x0 is not None or options:
        raise TypeError("tempered(trace) takes no other argument.")
    elif "tempered_log_likelihood" not in trace.stats:
        raise ValueError("The trace must come from parallel_tempering. evidence.bridge takes any.")
    elif np.isnan(trace._prior_share[0]):
        raise ValueError("The trace's model has a flat prior, so it has no evidence.")
    else:
        warned(trace, _UNSOUND)
    if trace.draws.shape[1] < 8:
        raise ValueError(f"{trace.draws.shape[1]} draws are too few for the evidence.")
    estimates, influences = [], []
    for logs, betas in zip(
        trace.stats["tempered_log_likelihood"], trace.info["betas"], strict=True
    ):
        halves = (betas[:-1] - betas[1:]) / 2
        exponents = np.stack([halves * logs[:, 1:], -halves * logs[:, :-1]])
        if not np.isfinite(tops := exponents.max(axis=1, keepdims=True)).all():
            raise ValueError("The hottest rung never met the likelihood's support. Raise n_draws.")
        means = (weights := np.exp(exponents - tops)).mean(axis=1, keepdims=True)
        estimates.append(np.subtract(*(np.log(means) + tops)).sum())
        # To first order, the estimate is the mean of this series, which holds every correlation.
        influences.append(np.subtract(*(weights / means)).sum(axis=1) + estimates[-1])
    error = _error_of_mean(np.array(influences))
    return within_share(
        Evidence(float(np.mean(estimates)), error, "stepping stones"), trace._prior_share
    )
