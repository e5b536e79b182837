"""Carrying on a run."""

from typing import Any

import numpy as np

from bayescore._core.files import FilePath
from bayescore._core.validation import check_count
from bayescore.mcmc._chains import Chain, Sampled, warned
from bayescore.mcmc._checkpoints import opened
from bayescore.mcmc._density import PLAIN
from bayescore.mcmc._gibbs.plan import Choices
from bayescore.mcmc._gibbs.sampler import GibbsChain, Sweeps
from bayescore.mcmc._model import Model
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._run import run_chains
from bayescore.mcmc._samplers import KERNELS, Proposal
from bayescore.mcmc._target import LogDensity
from bayescore.mcmc._trace import Trace


def _posterior(
    trace: Trace, run: dict[str, Any], log_density: LogDensity, gradient: Any, own: bool
) -> tuple[Posterior, np.ndarray]:
    """The run's posterior, and its log density at the last draws."""
    points = np.vstack(
        [state["points"][:: run["options"].get("rungs", 1)] for state in run["states"]]
    )
    form: dict[str, Any] = {"bounds": trace._limits.T, "names": trace._shapes}
    posterior = Posterior(
        log_density,
        points.shape[1],
        gradient=gradient,
        vectorized=run["vectorized"],
        transform=not own,
        **({} if isinstance(log_density, Model) else form),
    )
    density = posterior.density()
    if run["kernel"] == "nuts" and density.exact_gradient != run["exact_gradient"]:
        raise ValueError(
            f"This run had {'a' if run['exact_gradient'] else 'no'} gradient; give the same."
        )
    return posterior, density.evaluate(points, False)[:, PLAIN]


def _sweeps(run: dict[str, Any], model: LogDensity, updates: Choices) -> tuple[Sweeps, np.ndarray]:
    if not isinstance(model, Model):
        raise TypeError(f"A run of gibbs goes on with its Model; got a {type(model).__name__}.")
    sweeps = Sweeps(model._network, updates, run["options"]["keep"])
    if sweeps.options != run["options"]:
        raise ValueError(
            f"This run had updates={run['options']['updates']}; give the same model and updates."
        )
    return sweeps, np.array([sweeps.height_at(state) for state in run["states"]])


def resume(
    trace: Trace,
    log_density: LogDensity,
    *,
    n_draws: int,
    gradient: Any = None,
    proposal: Proposal | None = None,
    updates: Choices = None,
    n_jobs: int | None = None,
    verbose: bool = False,
    checkpoint: FilePath | None = None,
    client: Any = None,
) -> Trace:
    """Return ``trace`` with ``n_draws`` more from each chain, as an unbroken run would have given.

    A trace holds no functions, so give again the ``gradient``, ``proposal`` or ``updates`` that the
    run had. ``checkpoint`` and ``client`` are as for :func:`metropolis`.
    """
    if not isinstance(trace, Trace) or (run := trace._run) is None:
        raise ValueError(
            "resume(trace, log_density) needs a trace as a sampler returned it: not one "
            "that was thinned or selected from, nor an HMM's or a mixture's."
        )
    own = run["options"].get("move") == "custom"
    if own != callable(proposal):
        raise ValueError(f"This run had {'a' if own else 'no'} proposal function; give the same.")
    kernel: type[Chain]
    sampled: Sampled
    if run["kernel"] == "gibbs":
        kernel, (sampled, now) = GibbsChain, _sweeps(run, log_density, updates)
    elif updates is not None:
        raise ValueError("updates is for a run of gibbs.")
    else:
        kernel = KERNELS[run["kernel"]]
        sampled, now = _posterior(trace, run, log_density, gradient, own)
    if sampled.layout.shapes != trace._shapes:
        raise ValueError(
            f"This is not the run's model: it has {sampled.layout.shapes!r:.400}, and the trace "
            f"{trace._shapes!r:.400}."
        )
    if not np.allclose(now, then := trace.stats["log_density"][:, -1], rtol=1e-9, atol=1e-9):
        raise ValueError(
            f"This is not the run's log density: it gives {now.tolist()} at the last draws, which "
            f"had {then.tolist()}."
        )
    steps: dict[str, Any] = {
        "n_draws": check_count("n_draws", n_draws),
        "n_jobs": 1 if own and n_jobs is None else n_jobs,
        "verbose": verbose,
    }
    given = {"trace": (trace.draws, run), "log_density": log_density, **steps}
    with opened(resume, given | {"checkpoint": checkpoint, "client": client}) as job:
        extras = {"proposal": proposal}
        return warned(run_chains(kernel, sampled, run, job, earlier=trace, extras=extras, **steps))
