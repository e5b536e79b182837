"""A joint-distribution test: draw x and a datum, step x given it, and the pair keeps its law."""

import threading

import numpy as np
import pytest
from scipy import stats

from bayescore import mcmc
from bayescore._core.progress import Progress
from bayescore._core.workers import Workers
from bayescore.evidence._annealing import Population
from bayescore.evidence._proposals import Batches, Student
from bayescore.mcmc._chains import Pace
from bayescore.mcmc._nuts import NutsKernel
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc._walkers import WalkerKernel

# x[0] ~ N(0, 1), x[1] ~ Gamma(3, 1) and x[2] ~ Beta(2, 3); the datum is N(the sum of x, 1).
BOUNDS = [None, (0, None), (0, 1)]
PRIORS = stats.norm(), stats.gamma(3), stats.beta(2, 3)
ROOT = np.array([[0.8, -0.2, 0.1], [0.0, 0.5, 0.1], [0.0, 0.0, 0.9]])
N_CHAINS = 2500


def drifting(x, generator):
    step = generator.normal(0.15, 0.4, 3)
    return x * [1, np.exp(step[1]), 1] + step * [1, 0, 0.5], step[1] - 2 * 0.15 * step.sum() / 0.16


def sample_prior(generator, n):
    return np.column_stack([law.rvs(n, generator) for law in PRIORS])


def largest_error(step, power=1.0, transform=True):
    """In standard errors, over moments of the prior's normal scores and of the residual.

    Raising the density to a ``power`` raises the ratio in every accept rule to that power.
    """
    generator, y = np.random.default_rng(0), np.zeros(1)
    target = mcmc.Target(
        lambda x: power * (-(x[0] ** 2) / 2 + np.log(x[1] ** 2 * x[2] * (1 - x[2]) ** 2) - x[1]),
        lambda x: -power * (y[0] - x[0] - x[1] - x[2]) ** 2 / 2,
        gradient=lambda x: [-x[0], 2 / x[1] - 1, 1 / x[2] - 2 / (1 - x[2])] + (y - x.sum()),
    )
    posterior = Posterior(target, 3, bounds=BOUNDS, transform=transform)
    starts = sample_prior(generator, N_CHAINS)
    points, data, move = (
        posterior.unconstrained(starts),
        np.empty(N_CHAINS),
        step(posterior, generator),
    )
    for chain in range(N_CHAINS):
        y[:] = data[chain] = generator.normal(starts[chain].sum())
        points[chain] = move(points[chain])
    ends = posterior.constrained(points)
    assert np.mean(ends != starts) > 0.6
    scores = [stats.norm.ppf(law.cdf(x)) for law, x in zip(PRIORS, ends.T, strict=True)]
    scores = np.array([*scores, data - ends.sum(axis=1)])
    moments = [scores.mean(axis=1), (np.mean(scores**2, axis=1) - 1) / np.sqrt(2)]
    return np.abs(moments).max() * np.sqrt(N_CHAINS)


def pace():
    return Pace(Progress(False), threading.Event(), 1)


def walker(move, proposal=None, betas=(1.0,), n_steps=12):
    def prepare(posterior, generator):
        rungs = len(betas)
        options = {"move": move, "rungs": rungs, "reference": None, "proposal": proposal}
        state = {
            "generators": [generator],
            "betas": np.array(betas),
            "directions": np.tile(ROOT, (rungs, 1, 1)),
            "scales": np.full((rungs, 3), 0.8),
            "centres": np.array([[0.3, 1, 0]]),
            "tallies": np.zeros((rungs, 4)),
            "clock": 0,
        }
        kernel = WalkerKernel(posterior, options, state, pace())

        def step(point):
            # The hot rung, at the prior, starts from its own density.
            hot = [posterior.unconstrained(supply[[generator.integers(len(supply))]])] * (rungs - 1)
            state["points"] = np.vstack([point, *hot])
            state["parts"] = kernel.density.evaluate(state["points"])
            kernel.advance(n_steps, draws := np.empty((1, 1, 3)), {"log_density": np.empty((1, 1))})
            return draws[0, 0]

        supply = sample_prior(generator, 100_000)
        return step

    return prepare


def no_u_turn(directions):
    def prepare(posterior, generator):
        state = {"generators": [generator], "directions": directions, "least_steps": 0.0}
        state["step"] = np.array([0.8, 0, 0, 0])
        kernel = NutsKernel(posterior, {}, state, pace())

        def step(point):
            state["points"] = point[None].copy()
            kernel._stretch(3, 3, 4, 0.0, draws := np.empty((1, 3)), None)
            return draws[0]

        return step

    return prepare


def particle(posterior, generator):
    evaluate, shape = Batches(posterior, Workers()), Student(np.array([0.3, 1, 0]), ROOT, 5.0)

    def step(point):
        population = Population(point[None].copy(), evaluate, generator)
        for _ in range(4):
            population.move(1.0, shape, 0.7)
        return population.points[0]

    return step


KERNELS = {
    "random walk": walker("joint"),
    "componentwise": walker("axes", n_steps=5),
    "fitted": walker("fitted", n_steps=6),
    "slice": walker("slice", n_steps=2),
    "tempering": walker("axes", betas=(1.0, 0.0), n_steps=3),
    "NUTS, dense": no_u_turn(ROOT),
    "NUTS, diagonal": no_u_turn(np.array([[0.8, 0.4, 1.0]])),
    "annealing": particle,
}


@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_keeps_the_joint_distribution_and_a_broken_rule_does_not(name):
    assert largest_error(KERNELS[name]) < 4
    assert largest_error(KERNELS[name], power=1.6) > 6


def test_an_asymmetric_proposal_needs_its_correction():
    assert largest_error(walker("custom", drifting), transform=False) < 4
    uncorrected = walker("custom", lambda x, generator: (drifting(x, generator)[0], 0.0))
    assert largest_error(uncorrected, transform=False) > 6
