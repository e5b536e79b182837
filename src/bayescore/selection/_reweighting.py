"""The posterior under another prior, from the draws under this one."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import as_floats, check_choice, check_number
from bayescore.mcmc import Model, SamplingWarning, Target, Trace
from bayescore.mcmc import _diagnostics as diagnostics
from bayescore.mcmc._density import PLAIN
from bayescore.mcmc._posterior import Posterior
from bayescore.selection._jeffreys import JeffreysPrior
from bayescore.selection._sensitivity import Sensitivity

_POWERS = 0.8, 1.25
_FEWEST = 100  # effective draws, at which a mean is known to a tenth of an sd
_HEAVIEST = 0.5  # the tail index from which weights have no variance


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Reweighted(Sensitivity):
    """A :class:`Sensitivity` from importance weights.

    Attributes
    ----------
    shift_error : array of shape (n_priors, n_names)
        The Monte Carlo standard error of ``shift``.
    effective_size : array of shape (n_priors,)
        How many independent, equally weighted draws the weighted ones count as.
    pareto_k : array of shape (n_priors,)
        The tail index of the weights, or -inf if they have no tail.
    """

    shift_error: Matrix
    effective_size: Vector
    pareto_k: Vector

    @property
    def reliable(self) -> np.ndarray:
        """For each prior, whether the weights are even enough for its figures to be trusted."""
        return (self.effective_size >= _FEWEST) & (self.pareto_k < _HEAVIEST)

    def _remarks(self) -> dict[str, list[str]]:
        return {
            "effective draws": [f"{size:.0f}" for size in self.effective_size],
            "Pareto k": [f"{k:.2f}" for k in self.pareto_k],
            "reliable": ["yes" if good else "NO" for good in self.reliable],
        }


def tail_index(weights: Vector) -> float:
    """The shape of a generalised Pareto fit to the largest weights, by Zhang and Stephens' rule."""
    n = len(weights)
    cut, *_ = top = np.sort(weights)[-int(min(n / 5, 3 * np.sqrt(n))) - 1 :] / weights.max()
    # Ties with the cut, as from a truncated prior or from rounding, are no part of a tail.
    excess = top[top > cut * (1 + 1e-9) + 1e-200] - cut
    if (m := len(excess)) < 5:
        return -np.inf if cut > 1e-3 else np.inf
    size = 30 + int(np.sqrt(m))
    steps = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    grid = 1 / excess[-1] + steps / (3 * excess[int(m / 4 + 0.5) - 1])
    grid = grid[grid != 0]
    shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
    best = softmax(m * (np.log(-grid / shapes) - shapes - 1)) @ grid
    return float(np.log1p(-best * excess).mean())


class _Prior(NamedTuple):
    """A prior as the draws see it."""

    logs: Matrix  # of shape (chains, draws)
    normalized: bool
    limits: Matrix | None = None
    unknowns: dict[str, tuple[int, ...]] | None = None  # of a Model
    likelihoods: Vector | None = None  # at a few draws


def _of_target(target: Target, trace: Trace) -> _Prior:
    sampled = target._sampled(trace)
    points = sampled.draws.reshape(-1, size := sampled.draws.shape[2])
    whole = Posterior(target, size, transform=False)
    options = {key: getattr(target, key) for key in ("vectorized", "bounds", "names")}

    def part(key: str, rows: Matrix) -> Vector:
        alone = Posterior(target._parts()[key], size, transform=False, **options)
        return alone.density().evaluate(np.ascontiguousarray(rows))[:, PLAIN]

    logs = part("log_prior", points).reshape(trace.draws.shape[:2])
    few = np.linspace(0, len(points) - 1, 16).astype(int)
    likelihoods, possible = np.full(len(few), np.nan), np.isfinite(logs.flat[few])
    if possible.any():
        likelihoods[possible] = part("log_likelihood", points[few[possible]])
    limits, unknowns = whole.limits, None
    if isinstance(target, Model):
        # Two models may declare their unknowns in different orders.
        limits, unknowns = limits[:, np.argsort(sampled.names)], target.names
        # A power applies to the density as written, and not to that of a simplex's coordinates.
        logs = logs - sampled.stats["log_jacobian"]
    return _Prior(logs, not target._improper(), limits, unknowns, likelihoods)


def _evaluated(name: str, prior: Any, trace: Trace, normalized: bool) -> _Prior:
    shape = trace.draws.shape[:2]
    if isinstance(owner := getattr(prior, "__self__", None), JeffreysPrior):
        prior = owner  # unlike its logpdf, it knows whether it is proper
    if isinstance(prior, Target):
        found = _of_target(prior, trace)
    elif isinstance(prior, JeffreysPrior):
        found = _Prior(np.asarray(prior.logpdf(trace.draws)), prior.proper)
    else:
        if callable(prior):
            prior = [prior(point.copy()) for chain in trace.draws for point in chain]
        logs = as_floats(name, prior)
        if logs.shape not in (shape, (n := shape[0] * shape[1],), (n, 1)):
            raise ValueError(
                f"{name} must give one log density for each of {n} draws; got shape {logs.shape}."
            )
        found = _Prior(logs.reshape(shape), normalized)
    for chain, draw in np.argwhere(~(found.logs < np.inf))[:1]:
        raise ValueError(
            f"{name} has log density {found.logs[chain, draw]} at chain {chain}, draw {draw}. It "
            "must be finite, or -inf where the prior is zero."
        )
    return found


def _check_pair(name: str, other: _Prior, base: _Prior) -> None:
    if other.logs.max() == -np.inf:
        raise ValueError(f"{name} is zero at every draw. Sample again under it.")
    if base.limits is None or other.limits is None:
        return
    if other.unknowns != base.unknowns:
        raise ValueError(
            f"{name} and prior must be Models of the same unknowns, or both plain Targets; got "
            f"{other.unknowns or 'a Target'} and {base.unknowns or 'a Target'}."
        )
    if (other.limits[0] < base.limits[0]).any() or (other.limits[1] > base.limits[1]).any():
        raise ValueError(
            f"{name} has wider bounds than prior, and no draw can stand for what lies beyond "
            "them. Sample under the wider prior, and reweight to the narrower."
        )
    assert base.likelihoods is not None
    assert other.likelihoods is not None
    gaps = np.abs(other.likelihoods - base.likelihoods)
    if (gaps > 1e-8 * (1 + np.abs(base.likelihoods))).any():
        raise ValueError(
            f"{name} has another likelihood than prior: their logs differ by up to "
            f"{np.nanmax(gaps):.3g}. Give it the same data, and change only the prior."
        )


def _as_trace(draws: Trace | ArrayLike) -> Trace:
    if not isinstance(draws, Trace):
        array = as_floats("draws", draws)
        if array.ndim not in (1, 2, 3) or not array.size:
            raise ValueError(
                "draws must be a Trace, or have shape (draws,), (draws, size) or (chains, draws, "
                f"size); got {array.shape}."
            )
        draws = Trace(array if array.ndim == 3 else array.reshape(1, len(array), -1))
    chains, length, _ = draws.draws.shape
    if chains * length < _FEWEST or length < 4:
        raise ValueError(
            f"draws must have at least {_FEWEST} draws, and 4 a chain; got {chains} chain(s) of "
            f"{length}. An array of two axes is read as (draws, size)."
        )
    if diagnostics.is_stuck(draws.draws):
        raise ValueError("draws never move, so no weights could shift them. Sample again.")
    return draws


def _effective_size(weights: Matrix, base: Matrix) -> float:
    """Kish's size of weights with mean 1, less what the chains' autocorrelation takes."""
    series = weights if np.ptp(weights) > 1e-9 else base
    independent = diagnostics.ess(series) if np.ptp(series) else weights.size
    return float(min(np.nan_to_num(independent, nan=1.0), weights.size) / np.mean(weights**2))


def _moments(values: Matrix, weights: list[Matrix]) -> tuple[float, float, Matrix]:
    """One quantity's mean and sd, and for each set of weights its shift, sd ratio and error."""
    gaps = values - (origin := values.flat[0])
    if not (spread := diagnostics.std(gaps) * np.sqrt(1 - 1 / gaps.size)):
        return origin, 0.0, np.zeros((len(weights), 3))
    scores, rows = (gaps - gaps.mean()) / spread, []
    for each in weights:
        shift = np.mean(each * scores)
        # The delta method, as the two means and the sd all come from the same draws.
        influence = each * (scores - shift) - scores - shift * (scores**2 - 1) / 2
        error = diagnostics.mcse(influence) if np.ptp(influence) else 0.0
        ratio = np.sqrt(np.mean(each * (scores - shift) ** 2))
        rows.append([shift, ratio, np.nan_to_num(error, nan=np.inf)])
    return origin + gaps.mean(), spread, np.array(rows)


def prior_sensitivity(
    draws: Trace | ArrayLike,
    prior: Any,
    alternatives: Mapping[str, Any] | None = None,
    *,
    powers: ArrayLike | None = None,
    normalized: bool = False,
) -> Reweighted:
    """Weight posterior draws under a prior p by q(θ) / p(θ), to see the posterior under q.

    Parameters
    ----------
    draws : Trace, or array of shape (draws,), (draws, size) or (chains, draws, size)
    prior : Target, Model, JeffreysPrior, callable or array
        The prior p under which they were drawn. A callable gives the log density of one draw, and
        an array holds that of each.
    alternatives : dict, optional
        Other priors q by name, in any of those forms. Each must be zero wherever p is.
    powers : float or array, optional
        Each a > 0 adds the prior q ∝ pᵃ, which is weaker if a < 1. The default is 0.8 and 1.25,
        unless there are alternatives.
    normalized : bool
        Whether the priors given as callables or arrays integrate to 1. Only then do they get a
        Bayes factor.

    Warns
    -----
    SamplingWarning
        If some weights are too uneven to trust, which the result's ``reliable`` records.
    """
    check_choice("normalized", normalized, (True, False))
    if not isinstance(alternatives, Mapping | None):
        raise TypeError(
            f"alternatives must be a dict from names to priors; got {alternatives!r:.200}."
        )
    default = () if alternatives else _POWERS
    exponents = as_floats("powers", default if powers is None else powers).ravel().tolist()
    if not (exponents or alternatives):
        raise ValueError("powers and alternatives are both empty. Give at least one other prior.")
    for power in exponents:
        check_number("Each of powers", power)
    base = _evaluated("prior", prior, trace := _as_trace(draws), normalized)
    for chain, draw in np.argwhere(base.logs == -np.inf)[:1]:
        raise ValueError(
            f"prior is zero at chain {chain}, draw {draw}. Give the prior that was sampled under."
        )

    ratios = []  # a label, log q/p, and whether its mean is a Bayes factor
    for label, alternative in (alternatives or {}).items():
        other = _evaluated(name := f"alternatives[{label!r}]", alternative, trace, normalized)
        _check_pair(name, other, base)
        ratios.append((str(label), other.logs - base.logs, base.normalized and other.normalized))
    ratios += [(f"power {power:g}", (power - 1) * base.logs, False) for power in exponents]
    weights, factors = [], []
    for _, logs, normal in ratios:
        scaled = np.exp(logs - logs.max())
        weights.append(scaled / scaled.mean())
        factors.append(float(logs.max() + np.log(scaled.mean())) if normal else None)

    columns = (np.ascontiguousarray(values) for values in trace.draws.transpose(2, 0, 1))
    mean, std, moves = map(np.array, zip(*(_moments(c, weights) for c in columns), strict=True))
    shift, ratio, error = moves.T
    result = Reweighted(
        names=trace.names,
        priors=[label for label, *_ in ratios],
        base_mean=mean,
        base_std=std,
        mean=mean + shift * std,
        std=ratio * std,
        log_bayes_factor=factors,
        shift_error=error,
        effective_size=np.array([_effective_size(w, trace.draws[:, :, 0]) for w in weights]),
        pareto_k=np.array([tail_index(each.ravel()) for each in weights]),
    )
    for i in np.flatnonzero(~result.reliable):
        warnings.warn(
            f"The weights for {result.priors[i]!r} cannot be trusted: they count as "
            f"{result.effective_size[i]:.0f} draws ({_FEWEST} are needed), and their Pareto k is "
            f"{result.pareto_k[i]:.2f} (it must be under {_HEAVIEST}). The true change may be far "
            "larger. Sample again under that prior, or try a nearer one.",
            SamplingWarning,
            stacklevel=2,
        )
    return result
