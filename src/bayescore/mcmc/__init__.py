"""Markov chain Monte Carlo. See docs/mcmc.md and docs/models.md."""

from bayescore.mcmc import targets
from bayescore.mcmc._diagnostics import SamplingWarning
from bayescore.mcmc._model import Model
from bayescore.mcmc._models.expression import Expression, exp, log, logistic, probit, sqrt
from bayescore.mcmc._resume import resume
from bayescore.mcmc._samplers import gibbs, metropolis, nuts, parallel_tempering, slice_sampling
from bayescore.mcmc._summary import Summary
from bayescore.mcmc._target import Target
from bayescore.mcmc._trace import Trace

__all__ = [
    "Expression",
    "Model",
    "SamplingWarning",
    "Summary",
    "Target",
    "Trace",
    "exp",
    "gibbs",
    "log",
    "logistic",
    "metropolis",
    "nuts",
    "parallel_tempering",
    "probit",
    "resume",
    "slice_sampling",
    "sqrt",
    "targets",
]
