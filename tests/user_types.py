"""What a user's type checker must see through the lazy imports. Only mypy reads this."""

from typing import assert_type

import bayescore
from bayescore._native import chain
from bayescore.decision._classifier import DecisionClassifier
from bayescore.hmm import GaussianHMM
from bayescore.kernels import RBF
from bayescore.mcmc import Trace


def lazily_loaded_names_have_types(density: bayescore.mcmc.Target, sweep: chain.Sweep) -> None:
    assert_type(bayescore.__version__, str)
    assert_type(bayescore.hmm.GaussianHMM(2), GaussianHMM)
    assert_type(bayescore.kernels.RBF(1.0), RBF)
    assert_type(bayescore.mcmc.metropolis(density, [0.0]), Trace)
    assert_type(bayescore.decision.DecisionClassifier(None), DecisionClassifier)
    # mypy refuses an ignore that hides no error.
    bayescore.gp.GPRegressor(no_such_option=1)  # type: ignore[call-arg]
    sweep.filtered("not an array")  # type: ignore[arg-type]
