"""Importance sampling."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from bayescore._core.memory import require_memory
from bayescore._core.validation import Seed, as_generator, check_count
from bayescore._core.workers import workers
from bayescore.evidence._laplace import find_gaussian
from bayescore.evidence._proposals import Batches, Student
from bayescore.evidence._result import Evidence, from_weights, require_proper
from bayescore.inference._resampling import resample
from bayescore.mcmc._density import total
from bayescore.mcmc._names import Bounds, Names
from bayescore.mcmc._starts import started
from bayescore.mcmc._target import LogDensity

_DOF = 4.0


def importance(
    log_density: LogDensity,
    x0: ArrayLike | None = None,
    *,
    n_draws: int = 20_000,
    gradient: Any = None,
    bounds: Bounds = None,
    names: Names = None,
    vectorized: bool = False,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Evidence:
    """Return the mean of p(x) / q(x) over ``n_draws`` from q, a Student t(4).

    q starts from Laplace's Gaussian, and is refitted to three small weighted samples. It suits one
    mode in up to a few dozen values. The other parameters are those of :func:`laplace`.
    """
    n_draws, generator = check_count("n_draws", n_draws, 2), as_generator(random_state)
    require_proper(log_density)
    form = {"gradient": gradient, "bounds": bounds, "names": names, "vectorized": vectorized}
    posterior, (start,) = started(log_density, x0, 1, generator, **form)
    require_memory(5 * n_draws * posterior.size, f"{n_draws:,} draws", "Lower n_draws.")
    with workers(posterior.threads(n_jobs)) as pool:
        evaluate = Batches(posterior, pool)
        mode, root, _ = find_gaussian(posterior, start)
        proposal = Student(mode, np.asarray(np.linalg.qr(root, mode="r")), _DOF)
        for _ in range(3):
            points, logs = proposal.sample(n_draws // 8 + 2, generator)
            weights = softmax(np.maximum(total(evaluate(points)) - logs, -1e300))
            if 1 / (weights @ weights) > 10 * posterior.size:
                proposal = Student.fitted(points, _DOF, weights)
        points, logs = proposal.sample(n_draws, generator)
        logs = total(evaluate(points)) - logs
    draws = posterior.constrained(points[resample(logs[None], generator)])
    return from_weights(logs, "importance sampling", "Use evidence.bridge or evidence.smc.", draws)
