"""Markov chain Monte Carlo. See docs/mcmc.md."""

from bayescore.mcmc import targets
from bayescore.mcmc._diagnostics import SamplingWarning
from bayescore.mcmc._samplers import metropolis, nuts, parallel_tempering, resume, slice_sampling
from bayescore.mcmc._target import Target
from bayescore.mcmc._trace import Summary, Trace

__all__ = [
    "SamplingWarning",
    "Summary",
    "Target",
    "Trace",
    "metropolis",
    "nuts",
    "parallel_tempering",
    "resume",
    "slice_sampling",
    "targets",
]
