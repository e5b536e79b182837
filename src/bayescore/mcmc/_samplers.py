"""The samplers' public functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.files import FilePath
from bayescore._core.validation import (
    Seed,
    as_floats,
    as_generator,
    check_choice,
    check_count,
    check_number,
)
from bayescore.mcmc._adaptation import probe_scales
from bayescore.mcmc._chains import Kernel, chain_generators, groups, warned
from bayescore.mcmc._checkpoints import Job, opened
from bayescore.mcmc._gibbs.plan import Choices
from bayescore.mcmc._gibbs.sampler import GibbsChain, Sweeps
from bayescore.mcmc._model import Model
from bayescore.mcmc._names import Bounds, Names
from bayescore.mcmc._nuts import NutsKernel, check_gradient
from bayescore.mcmc._run import run_chains
from bayescore.mcmc._starts import chain_count, named_starts, started
from bayescore.mcmc._target import LogDensity, Target
from bayescore.mcmc._trace import Trace
from bayescore.mcmc._walkers import WalkerKernel

Proposal = Callable[[np.ndarray, np.random.Generator], tuple[ArrayLike, float]]
Start = ArrayLike | Mapping[str, Any] | list[Mapping[str, Any]] | None

_MOVES = {"joint": "joint", "componentwise": "axes", "fitted": "fitted"}
KERNELS: dict[str, type[Kernel]] = {"walkers": WalkerKernel, "nuts": NutsKernel}


def _scale(name: str, scale: ArrayLike | None, size: int) -> np.ndarray | None:
    if scale is None:
        return None
    values = as_floats(name, scale)
    if values.shape not in [(), (size,)] or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"{name} must be a positive number, or {size} of them; got {scale!r}.")
    return np.broadcast_to(values, size).copy()


class _Launch:
    """The checked arguments that all the samplers have."""

    def __init__(
        self,
        log_density: LogDensity,
        x0: Start,
        n_chains: int | None,
        job: Job,
        **form: Any,
    ) -> None:
        self._job, self.generator = job, as_generator(job.random_state)
        streams = chain_generators(self.generator)
        self.posterior, self.starts = started(log_density, x0, n_chains, self.generator, **form)
        self.size = self.posterior.size
        self._generators = streams.spawn(len(self.starts))

    def run(
        self,
        kernel: str,
        options: dict[str, Any],
        n_draws: int,
        n_warmup: int,
        thin: int,
        n_jobs: int | None,
        verbose: bool,
        extras: dict[str, Any] | None = None,
    ) -> Trace:
        chains = groups(KERNELS[kernel], self.posterior, len(self.starts))
        run = {
            "kernel": kernel,
            "options": options | {"scale": _scale("scale", options["scale"], self.size)},
            "thin": check_count("thin", thin),
            "vectorized": self.posterior.vectorized,
            "exact_gradient": kernel == "nuts" and self.posterior.density().exact_gradient,
            "states": [{"generators": self._generators[rows]} for rows in chains],
        }
        return run_chains(
            KERNELS[kernel],
            self.posterior,
            run,
            self._job,
            n_draws=check_count("n_draws", n_draws),
            n_warmup=check_count("n_warmup", n_warmup, 0),
            n_jobs=n_jobs,
            verbose=verbose,
            starts=self.starts,
            extras=extras,
        )


def _walk(
    move: str, dense: bool, scale: ArrayLike | None, rungs: int = 1, reference: Any = None
) -> dict[str, Any]:
    return {"move": move, "dense": dense, "scale": scale, "rungs": rungs, "reference": reference}


def metropolis(
    log_density: LogDensity,
    x0: Start = None,
    *,
    n_draws: int = 10_000,
    n_warmup: int = 5000,
    n_chains: int | None = None,
    thin: int = 1,
    proposal: str | Proposal = "joint",
    scale: ArrayLike | None = None,
    bounds: Bounds = None,
    names: Names = None,
    vectorized: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Sample by Metropolis-Hastings. The proposal adapts in warm-up, and is then held.

    Parameters
    ----------
    log_density : callable, scipy.LowLevelCallable or Target
        From a vector to its log density, up to a constant; -inf outside the support.
    x0 : array of shape (size,) or (n_chains, size)
        The start. A built-in target, or one with ``sample_prior``, can do without. So can a
        :class:`Model`, which also takes a dict of some values by name, or one for each chain.
    n_draws, n_warmup : int
        The draws that each chain keeps, and the steps that it first takes and discards.
    n_chains : int, optional
        The default is the rows of ``x0``, or 4.
    thin : int
        The steps for each draw that is kept.
    proposal : "joint", "componentwise", "fitted" or callable
        A Gaussian random walk with a learned covariance; one value at a time, where a step is a
        sweep; draws from a learned Student t, for a posterior that is near a Gaussian; or
        ``proposal(x, generator)``, which returns a new point and log q(x | new) - log q(new | x).
    scale : float or array of shape (size,), optional
        The first steps' sd, in unconstrained units. By default the log density is probed for it.
    bounds : optional
        A pair (low, high) for every value, a list with one for each, or a dict of them by name.
        None is no limit, and a Target's own still hold. The sampler works on logs or logits.
    names : list of str, or dict from name to shape, optional
    vectorized : bool
        Whether ``log_density`` takes a matrix of points, and returns a value for each row.
    random_state : int or NumPy generator, optional
    n_jobs : int, optional
        Threads, one a chain. The draws do not depend on it. For a Python function the default is 1.
    verbose : bool
        Show a progress bar.
    checkpoint : path, optional
        A file that keeps the progress. After a kill, the same call goes on from it, and gives the
        draws of an unbroken run.
    client : distributed.Client, optional
        Run the chains on its workers. The draws do not depend on it.

    Warns
    -----
    SamplingWarning
        If the chains are stuck or have not mixed.
    """
    with opened(metropolis, locals()) as job:
        own = callable(proposal)
        if own and scale is not None:
            raise ValueError("scale is for the built-in proposals; a function sets its own steps.")
        if not own:
            check_choice("proposal, unless a function,", proposal, _MOVES)
        form = {"bounds": bounds, "names": names, "vectorized": vectorized, "transform": not own}
        launch = _Launch(log_density, x0, n_chains, job, **form)
        move = "custom" if own else _MOVES[str(proposal)]
        options, extras = _walk(move, move in ("joint", "fitted"), scale), {"proposal": proposal}
        n_jobs = 1 if own and n_jobs is None else n_jobs
        return warned(
            launch.run("walkers", options, n_draws, n_warmup, thin, n_jobs, verbose, extras)
        )


def slice_sampling(
    log_density: LogDensity,
    x0: Start = None,
    *,
    n_draws: int = 1000,
    n_warmup: int = 500,
    n_chains: int | None = None,
    thin: int = 1,
    scale: ArrayLike | None = None,
    bounds: Bounds = None,
    names: Names = None,
    vectorized: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Sample by slices, along each of the directions in which warm-up found no correlation.

    A step is one sweep. The parameters are those of :func:`metropolis`.
    """
    with opened(slice_sampling, locals()) as job:
        form = {"bounds": bounds, "names": names, "vectorized": vectorized}
        launch = _Launch(log_density, x0, n_chains, job, **form)
        options = _walk("slice", launch.size <= 100, scale)
        return warned(launch.run("walkers", options, n_draws, n_warmup, thin, n_jobs, verbose))


def nuts(
    log_density: LogDensity,
    x0: Start = None,
    *,
    gradient: Any = None,
    n_draws: int = 1000,
    n_warmup: int = 1000,
    n_chains: int | None = None,
    thin: int = 1,
    metric: str = "auto",
    target_acceptance: float = 0.8,
    max_depth: int = 10,
    step_size: float | None = None,
    scale: ArrayLike | None = None,
    bounds: Bounds = None,
    names: Names = None,
    vectorized: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Sample by the no-U-turn sampler. The other parameters are those of :func:`metropolis`.

    Parameters
    ----------
    gradient : callable, scipy.LowLevelCallable or True, optional
        The gradient in the user's own values. True means that ``log_density`` returns the value
        and the gradient. Without one, central differences cost two evaluations a value.
    metric : "auto", "diagonal" or "dense"
        "auto" is dense for up to 32 values.
    target_acceptance : float
        Nearer 1 gives shorter steps, and fewer divergences.
    max_depth : int
        A trajectory has fewer than 2^max_depth steps.
    step_size : float, optional
        The first step size, in units of ``scale``.
    """
    with opened(nuts, locals()) as job:
        check_choice("metric", metric, ("auto", "diagonal", "dense"))
        if check_number("target_acceptance", target_acceptance) >= 1:
            raise ValueError(f"target_acceptance must be under 1; got {target_acceptance}.")
        if check_count("max_depth", max_depth) > 20:
            raise ValueError(f"max_depth must be at most 20; got {max_depth}.")
        form = {"bounds": bounds, "names": names, "vectorized": vectorized, "gradient": gradient}
        launch = _Launch(log_density, x0, n_chains, job, **form)
        check_gradient(launch.posterior, launch.starts[0])
        options = {
            "dense": launch.size <= 32 if metric == "auto" else metric == "dense",
            "scale": scale,
            "step_size": None if step_size is None else check_number("step_size", step_size),
            "max_depth": int(max_depth),
            "aim": float(target_acceptance),
        }
        return warned(launch.run("nuts", options, n_draws, n_warmup, thin, n_jobs, verbose))


def parallel_tempering(
    log_density: LogDensity,
    x0: Start = None,
    *,
    n_draws: int = 4000,
    n_warmup: int = 2000,
    n_chains: int | None = None,
    thin: int = 1,
    n_temperatures: int | None = None,
    search_scale: ArrayLike | None = None,
    scale: ArrayLike | None = None,
    bounds: Bounds = None,
    names: Names = None,
    vectorized: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Sample a density with several modes. The other parameters are those of :func:`metropolis`.

    Each chain has a ladder of densities from the target to a simple one, whose points swap places.
    The simple one is the prior of a Target that has ``sample_prior``, or else a wide Gaussian.

    Parameters
    ----------
    n_temperatures : int, optional
        The rungs, which warm-up spaces for equal swap rates. The default is 8 + 8 √size.
    search_scale : float or array of shape (size,), optional
        The sd of that Gaussian about ``x0``, in unconstrained units: how far to look for modes.
        The default is 100 times the width of the density there.
    """
    with opened(parallel_tempering, locals()) as job:
        form = {"bounds": bounds, "names": names, "vectorized": vectorized}
        launch = _Launch(log_density, x0, n_chains, job, **form)
        rungs = round(8 + 8 * launch.size**0.5) if n_temperatures is None else n_temperatures
        reach, reference = _scale("search_scale", search_scale, launch.size), None
        if reach is None and not (isinstance(log_density, Target) and log_density.sample_prior):
            density = launch.posterior.density()
            reach = 100 * np.median(
                [probe_scales(density, point) for point in launch.starts], axis=0
            )
            # A bounded value is on a log scale, where a few units go a long way.
            reach = np.where(
                np.isfinite(launch.posterior.limits).any(axis=0), np.minimum(reach, 5), reach
            )
            reach += np.ptp(launch.starts, axis=0)
        if reach is not None:
            reference = launch.starts.mean(axis=0), reach
        options = _walk("axes", True, scale, check_count("n_temperatures", rungs, 2), reference)
        if reference is None:
            options["prior_share"] = launch.posterior.prior_share(launch.generator)
        elif isinstance(log_density, Target) and log_density._improper():
            options["prior_share"] = np.nan, np.nan
        return warned(launch.run("walkers", options, n_draws, n_warmup, thin, n_jobs, verbose))


def gibbs(
    model: Model,
    *,
    n_draws: int = 2000,
    n_warmup: int = 1000,
    n_chains: int | None = None,
    thin: int = 1,
    x0: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    keep: Sequence[str] | None = None,
    updates: Choices = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Sample a model by drawing each unknown in turn from its full conditional.

    A step is one sweep. The other parameters are those of :func:`metropolis`.

    Parameters
    ----------
    x0 : dict, or a list with one for each chain, optional
        Starting values of some unknowns. The others start near the centres of their priors.
    keep : list of str, optional
        The unknowns and deterministic quantities that the trace holds. The default is all.
    updates : dict, optional
        For an unknown's name, "slice" or ``function(values, generator)``, which returns its next
        value from a dict of the present ones. ``model.updates()`` shows the defaults.

    Warns
    -----
    SamplingWarning
        If the chains are stuck or have not mixed.
    """
    with opened(gibbs, locals()) as job:
        if not isinstance(model, Model):
            raise TypeError(f"gibbs needs a Model; got a {type(model).__name__}.")
        if not (given := named_starts({} if x0 is None else x0, chain_count(n_chains))):
            raise TypeError(
                f"x0 must be a dict from names to values, or a list of them; got {x0!r:.200}."
            )
        steps: dict[str, Any] = {
            "n_draws": check_count("n_draws", n_draws),
            "n_warmup": check_count("n_warmup", n_warmup, 0),
        }
        run: dict[str, Any] = {
            "kernel": "gibbs",
            "thin": check_count("thin", thin),
            "vectorized": False,
        }
        generators = chain_generators(as_generator(job.random_state)).spawn(len(given))
        sweeps = Sweeps(model._network, updates, keep)
        run |= {
            "options": sweeps.options,
            "states": [{"generators": [each]} for each in generators],
        }
        starts = [sweeps.plan.starts.checked(values) for values in given]
        return warned(
            run_chains(
                GibbsChain, sweeps, run, job, n_jobs=n_jobs, verbose=verbose, starts=starts, **steps
            )
        )
