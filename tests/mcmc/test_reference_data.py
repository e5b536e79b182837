"""The posteriors of posteriordb. Each returns a log density, its bounds, and what is reported."""

import json
from functools import partial

import numpy as np
import pytest

from bayescore import mcmc
from densities import compiled

POSITIVE = 0, None


def regression(X, y, log_prior):
    def log_density(p):
        squares = np.sum((y - X @ p[:-1]) ** 2)
        weights, noise = log_prior
        prior = -np.sum(p[:-1] ** 2) * weights / 2
        prior -= np.log1p((p[-1] / noise) ** 2) if noise > 0 else -noise * p[-1] ** 2 / 2
        return prior - len(y) * np.log(p[-1]) - squares / (2 * p[-1] ** 2)

    X = np.ascontiguousarray(X, float)
    return log_density, [None] * X.shape[1] + [POSITIVE], lambda p: p


def kidiq(d):
    return regression(np.c_[np.ones(d["N"]), d["mom_iq"]], d["kid_score"] * 1.0, (0.0, 2.5))


def earnings(d):
    return regression(np.c_[np.ones(d["N"]), d["height"], d["male"]], np.log(d["earn"]), (0.0, 0.0))


def sblri(d):
    return regression(d["X"], d["y"], (0.01, -0.01))


def arK(d):
    lags = [d["y"][5 - k : -k] for k in range(1, 6)]
    return regression(np.column_stack([np.ones(195), *lags]), d["y"][5:].copy(), (0.01, 2.5))


def eight_schools(d):
    y, sigma = d["y"] * 1.0, d["sigma"] * 1.0

    def log_density(p):
        squares = np.sum(((y - p[8] - p[9] * p[:8]) / sigma) ** 2 + p[:8] ** 2) + p[8] ** 2 / 25
        return -squares / 2 - np.log1p(p[9] ** 2 / 25)

    def report(p):
        return np.dstack([p[..., [8]] + p[..., [9]] * p[..., :8], p[..., 8:]])

    return log_density, [None] * 9 + [POSITIVE], report


def hmm_example(d):
    y = d["y"]

    def log_density(p):
        first, second, total = 0.5, 0.5, -((p[2] - 3) ** 2 + (p[2] + p[3] - 10) ** 2) / 2
        for value in y:
            a, b = -((value - p[2]) ** 2) / 2, -((value - p[2] - p[3]) ** 2) / 2
            first, second = first * np.exp(a - max(a, b)), second * np.exp(b - max(a, b))
            total += max(a, b) + np.log(first + second)
            first = (first * p[0] + second * p[1]) / (first + second)
            second = 1 - first
        return total

    def report(p):
        a, b, mean, gap = np.moveaxis(p, -1, 0)
        return np.dstack([a, 1 - a, b, 1 - b, mean, mean + gap])

    return log_density, [(0, 1), (0, 1), POSITIVE, POSITIVE], report


def low_dim_gauss_mix(d):
    y = d["y"]

    def log_density(p):
        high = p[0] + p[1]
        first = np.log(p[4] / p[2]) - ((y - p[0]) / p[2]) ** 2 / 2
        second = np.log((1 - p[4]) / p[3]) - ((y - high) / p[3]) ** 2 / 2
        prior = 4 * np.log(p[4] * (1 - p[4])) - (p[0] ** 2 + high**2 + p[2] ** 2 + p[3] ** 2) / 8
        return prior + np.logaddexp(first, second).sum()

    def report(p):
        return np.dstack([p[..., 0], p[..., 0] + p[..., 1], p[..., 2:]])

    return log_density, [None, POSITIVE, POSITIVE, POSITIVE, (0, 1)], report


def gp_pois_regr(d):
    squares, k, jitter = np.subtract.outer(d["x"], d["x"]) ** 2.0, d["k"] * 1.0, 1e-10 * np.eye(11)

    def log_density(p):
        if p[1] > 50:
            return -np.inf  # 25 prior sds out, and where the jitter is lost
        f = np.linalg.cholesky(p[1] ** 2 * np.exp(-squares / (2 * p[0] ** 2)) + jitter) @ p[2:]
        prior = 24 * np.log(p[0]) - 4 * p[0] - p[1] ** 2 / 8 - np.sum(p[2:] ** 2) / 2
        return prior + np.sum(k * f - np.exp(f))

    def report(p):
        length, size = p[..., 0, None, None], p[..., 1, None, None]
        roots = np.linalg.cholesky(size**2 * np.exp(-squares / (2 * length**2)) + jitter)
        return np.dstack([p[..., :2], np.vecdot(roots, p[..., None, 2:])])

    return log_density, [POSITIVE, POSITIVE] + [None] * 11, report


POSTERIORS = (
    kidiq,
    earnings,
    sblri,
    arK,
    eight_schools,
    hmm_example,
    low_dim_gauss_mix,
    gp_pois_regr,
)


# The odd divergence is in the reference runs too. The figures are the test.
@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning", "ignore:.*contiguous")
@pytest.mark.parametrize("posterior", POSTERIORS)
def test_samplers_match_posteriordb(posterior, reference_data):
    record = json.loads(
        next(reference_data.glob(f"posteriordb/{posterior.__name__}-*")).read_text()
    )
    log_density, bounds, report = posterior({k: np.array(v) for k, v in record["data"].items()})
    mean, error, std = np.array(
        [[r["mean"], r["mcse_mean"], r["sd"]] for r in record["reference"].values()]
    ).T
    given = compiled(log_density), np.full(len(bounds), 0.5)
    fitted = partial(mcmc.metropolis, proposal="fitted")
    runs = {mcmc.metropolis: {"thin": 2}, fitted: {}, mcmc.slice_sampling: {}, mcmc.nuts: {}}
    if posterior is gp_pois_regr:  # too curved for a walk, or for long steps in its tail
        runs = {mcmc.nuts: {"target_acceptance": 0.98, "n_draws": 2500}}
    for sampler, options in runs.items():
        trace = mcmc.Trace(report(sampler(*given, bounds=bounds, random_state=0, **options).draws))
        assert trace.rhat().max() < 1.02, sampler
        assert (np.abs(trace.mean() - mean) < 4 * np.hypot(trace.mcse(), error)).all(), sampler
        assert (np.abs(trace.std() / std - 1) < 0.1).all(), sampler
