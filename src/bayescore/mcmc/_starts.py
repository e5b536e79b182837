"""Where the chains begin, from any form of x0."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.validation import as_floats, check_count, check_finite
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._target import LogDensity, Target

_USUAL_CHAINS = 4


def chain_count(n_chains: int | None) -> int | None:
    """None leaves the number to x0."""
    return None if n_chains is None else check_count("n_chains", n_chains)


def named_starts(x0: Any, count: int | None) -> list[Mapping[str, Any]]:
    """A dict for each chain, if x0 is one dict or a list of them."""
    if isinstance(x0, Mapping):
        return [x0] * (count or _USUAL_CHAINS)
    if not (isinstance(x0, list | tuple) and x0 and all(isinstance(x, Mapping) for x in x0)):
        return []
    if count not in (None, len(x0)):
        raise ValueError(f"x0 must be one dict, or one for each of {count} chains; got {len(x0)}.")
    return list(x0)


def started(
    log_density: LogDensity,
    x0: Any,
    n_chains: int | None,
    generator: np.random.Generator,
    **form: Any,
) -> tuple[Posterior, Matrix]:
    """The posterior, and an unconstrained start for each chain."""
    count = chain_count(n_chains)
    if isinstance(log_density, Target) and (given := named_starts(x0, count)):
        x0 = np.array([log_density._point(values, generator) for values in given])
    if x0 is None:
        if not isinstance(log_density, Target):
            raise ValueError("x0 is needed: a point where the log density is finite.")
        count = count or _USUAL_CHAINS
        draws = log_density._starts(generator, count)
        posterior = Posterior(log_density, draws.shape[1], **form)
        density = posterior.density()
        usable = (
            z
            for z in posterior.inside(draws)
            if np.isfinite(density.evaluate(z[None], False)).all()
        )
        if len(starts := list(islice(usable, count))) < count:
            raise ValueError(
                f"Too few of {len(draws)} random starts are inside the bounds with a finite log "
                "density. Give x0."
            )
        return posterior, np.array(starts)
    points = np.atleast_1d(as_floats("x0", x0))
    if (
        points.ndim > 2
        or not points.size
        or (points.ndim == 2 and count not in (None, len(points)))
    ):
        raise ValueError(
            f"x0 must be one point, or a row for each of the {count or 'n'} chains; got shape "
            f"{points.shape}."
        )
    check_finite("x0", np.atleast_2d(points))
    posterior = Posterior(log_density, points.shape[-1], **form)
    return posterior, posterior.starts(
        points if points.ndim == 2 else np.tile(points, (count or _USUAL_CHAINS, 1))
    )
