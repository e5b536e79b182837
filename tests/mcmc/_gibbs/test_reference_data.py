"""Radon, and the models of posteriordb as the builder states them."""

import json

import numpy as np
import pytest
from scipy import special, stats

from bayescore import evidence, mcmc


def radon_by_quadrature(y, basement, county):
    """The log evidence and the means of (mu, b, s², t²), on a grid of the two variances."""
    Z = np.c_[np.eye(85)[county], np.ones(len(y)), basement]
    grids = np.meshgrid(np.linspace(-0.85, -0.27, 31), np.linspace(-4.2, -0.7, 41))
    logs, values = [], []
    for s, t in np.exp(np.reshape(grids, (2, -1))).T:
        prior = np.r_[np.full(85, t), 100, 100]
        precision = Z.T @ Z / s + np.diag(1 / prior)
        mean = np.linalg.solve(precision, Z.T @ y / s)
        volume = (
            np.linalg.slogdet(precision)[1] + np.log(prior).sum() + len(y) * np.log(2 * np.pi * s)
        )
        hyper = stats.invgamma.logpdf([s, t], 1, 0, 0.1).sum() + np.log(s * t)
        logs.append(hyper - (volume + y @ (y - Z @ mean) / s) / 2)
        values.append([*mean[85:], s, t])
    return special.logsumexp(logs) + np.log(0.58 / 30 * 3.5 / 40), special.softmax(logs) @ values


def test_radon_matches_jags_and_quadrature(reference_data):
    y, basement, county = np.loadtxt(reference_data / "radon.csv", delimiter=",", skiprows=1).T
    m = mcmc.Model()
    mu, b = m.normal("mu", 0, sd=10), m.normal("b", 0, sd=10)
    s, t = m.inverse_gamma("s", 1, 0.1), m.inverse_gamma("t", 1, 0.1)
    a = m.normal("a", mu, variance=t, shape=85)
    m.normal("y", a[county] + b * basement, variance=s, observed=y)
    log_evidence, means = radon_by_quadrature(y, basement, county.astype(int))
    trace = mcmc.gibbs(m, n_draws=10_000, random_state=0)
    own = trace.select("mu", "b", "s", "t")
    assert (np.abs(own.mean() - means) < 4 * own.mcse()).all()
    # The figures from JAGS have a Monte Carlo error of their own: 0.04 sd from the quadrature.
    assert (np.abs(own.mean() - [1.463, -0.693, 0.572, 0.111]) < 0.1 * own.std()).all()
    found = evidence.bridge(m, trace, random_state=0)
    assert abs(found.log_evidence - log_evidence) < 4 * found.standard_error < 0.05


def kidiq(m, d):
    b = m.flat("beta", shape=2)
    m.normal(
        "y", b[0] + b[1] * d["mom_iq"], sd=m.half_cauchy("sigma", 2.5), observed=d["kid_score"]
    )


def earnings(m, d):
    mean = np.c_[np.ones(d["N"]), d["height"], d["male"]] @ m.flat("beta", shape=3)
    m.log_normal("y", mean, sd=m.flat("sigma", low=0), observed=d["earn"])


def sblri(m, d):
    mean = d["X"] @ m.normal("beta", 0, sd=10, shape=5)
    m.normal("y", mean, sd=m.half_normal("sigma", sd=10), observed=d["y"])


def arK(m, d):
    alpha, beta = m.normal("alpha", 0, sd=10), m.normal("beta", 0, sd=10, shape=5)
    mean = alpha + sum(beta[k] * d["y"][4 - k : -1 - k] for k in range(5))
    m.normal("y", mean, sd=m.half_cauchy("sigma", 2.5), observed=d["y"][5:])


def eight_schools(m, d):
    mu, tau = m.normal("mu", 0, sd=5), m.half_cauchy("tau", 5)
    theta = m.deterministic("theta", mu + tau * m.normal("eta", 0, sd=1, shape=8))
    m.normal("y", theta, sd=d["sigma"], observed=d["y"])
    return {"keep": ["theta", "mu", "tau"]}


def eight_schools_centred(m, d):
    theta = m.normal("theta", m.normal("mu", 0, sd=5), sd=m.half_cauchy("tau", 5), shape=8)
    m.normal("y", theta, sd=d["sigma"], observed=d["y"])
    return {"keep": ["theta", "mu", "tau"]}


# In these two the data keep the means so far apart that a start in order stands in for the bound.
def hmm_example(m, d):
    rows, mu = m.dirichlet("theta", [1, 1], shape=(2, 2)), m.normal("mu", [3, 10], sd=1)
    states = [m.categorical("z0", [0.5, 0.5])]
    for t in range(1, d["N"]):
        states.append(m.categorical(f"z{t}", rows[states[-1]]))
    m.normal("y", mu[np.stack(states)], sd=1, observed=d["y"])
    return {"keep": ["theta", "mu"], "x0": {"mu": [3, 10]}}


def low_dim_gauss_mix(m, d):
    mu, sigma = m.normal("mu", 0, sd=2, shape=2), m.half_normal("sigma", sd=2, shape=2)
    z = 1 - m.bernoulli("first", m.beta("theta", 5, 5), shape=d["N"])
    m.normal("y", mu[z], sd=sigma[z], observed=d["y"])
    return {"keep": ["mu", "sigma", "theta"], "x0": {"mu": [-1, 1]}}


def gp_pois_regr(m, d):
    rho, alpha = m.gamma("rho", 25, 4), m.half_normal("alpha", sd=2)
    covariance = alpha**2 * mcmc.exp(-(np.subtract.outer(d["x"], d["x"]) ** 2) / (2 * rho**2))
    f = m.multivariate_normal("f", 0, covariance=covariance + 1e-10 * np.eye(11))
    m.poisson("k", mcmc.exp(f), observed=d["k"])
    return {"thin": 10, "n_warmup": 3000}


@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
@pytest.mark.parametrize(
    "write",
    [
        kidiq,
        earnings,
        sblri,
        arK,
        eight_schools,
        eight_schools_centred,
        hmm_example,
        low_dim_gauss_mix,
        gp_pois_regr,
    ],
)
def test_gibbs_matches_posteriordb(write, reference_data):
    name = write.__name__.removesuffix("_centred")
    record = json.loads(next(reference_data.glob(f"posteriordb/{name}-*")).read_text())
    options = write(m := mcmc.Model(), {k: np.array(v)[()] for k, v in record["data"].items()})
    trace = mcmc.gibbs(m, random_state=0, **options or {})
    mean, error, std = np.array(
        [[r["mean"], r["mcse_mean"], r["sd"]] for r in record["reference"].values()]
    ).T
    assert trace.rhat().max() < 1.02
    assert (np.abs(trace.mean() - mean) < 4 * np.hypot(trace.mcse(), error)).all()
    assert (np.abs(trace.std() / std - 1) < 0.1).all()
