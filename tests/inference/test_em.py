"""The choice among restarts, in turn and spread over workers."""

import os
from dataclasses import dataclass, replace

import numpy as np
import pytest

from bayescore._core.cluster import using
from bayescore._core.progress import Progress
from bayescore.inference._em import best_of

STEPS = np.arange(51.0)
LEVEL = np.full(51, 10.0)
LATE = np.where(STEPS < 40, STEPS / 1000, 20.0)  # hopeless at step 30, and the best in the end
FAILING = np.where(STEPS < 40, STEPS / 1000, np.inf)
FALLING = np.where(STEPS < 30, 10.5, 10.5 - (STEPS - 29) * 0.05)  # abandoned while still ahead


def chosen(curves):
    @dataclass
    class Scripted:
        number: int
        step: int = 0
        process: int = 0

        def objective(self):
            if np.isinf(value := curves[self.number][self.step]):
                raise FloatingPointError(f"start {self.number}")
            return value

        def expect(self):
            return self.objective(), None

        def updated(self, statistics):
            return replace(self, step=self.step + 1, process=os.getpid())

    starts = map(Scripted, range(len(curves)))
    return best_of(starts, tol=0, max_iter=50, n_values=10**6, progress=Progress(False))


@pytest.mark.parametrize(
    ("curves", "winner", "n_steps"),
    [
        ([LEVEL, LATE], 0, 50),
        ([LATE, LEVEL], 0, 50),
        ([LEVEL, LEVEL + 1e-6, LEVEL], 0, 50),
        ([LEVEL, FAILING], 0, 50),
        ([LEVEL, FALLING], 1, 30),
        ([LEVEL - 1, LEVEL, *[LATE] * 4, STEPS], 6, 50),
    ],
)
def test_spread_restarts_make_the_local_choice(client, curves, winner, n_steps):
    local = chosen(curves)
    with using(client):
        spread = chosen(curves)
    for run in local, spread:
        assert (run.learner.number, run.learner.step) == (winner, n_steps)
        assert run.history == list(curves[winner][: n_steps + 1])
    assert spread.learner.process != os.getpid() or n_steps < 50


def test_a_failure_that_a_local_run_meets_is_raised(client):
    with using(client), pytest.raises(FloatingPointError, match="start 1"):
        chosen([LEVEL - 20, FAILING, FAILING])
