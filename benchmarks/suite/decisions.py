"""Estimates, regions and choices for many rows."""

import numpy as np
from scipy import stats

from bayescore import decision

from .sizes import size


def shortage(y, stock):
    return np.maximum(4 * (y - stock), stock - y)


class Distributions:
    def setup(self):
        self.belief = stats.gamma(np.linspace(2, 50, size(1000, 20)))

    def time_own_loss(self):
        decision.bayes_estimate(self.belief, loss=shortage)

    def time_highest_density(self):
        decision.highest_density_region(self.belief)

    peakmem_highest_density = time_highest_density

    def track_own_loss_error(self):
        found = decision.bayes_estimate(self.belief, loss=shortage)
        return np.abs(found / self.belief.ppf(0.8) - 1).max()


class Draws:
    def setup(self):
        self.draws = np.random.default_rng(0).gamma(3, size=(4000, size(1000, 5)))

    def time_highest_density(self):
        decision.highest_density_region(self.draws)


class Choices:
    def setup(self):
        generator = np.random.default_rng(0)
        self.table = generator.dirichlet(np.ones(10), size(1_000_000, 1000))
        self.loss = generator.uniform(size=(10, 12))

    def time_decide(self):
        decision.decide(self.table, loss=self.loss, reject_cost=0.35)

    def time_error_reject_curve(self):
        decision.error_reject_curve(self.table)
