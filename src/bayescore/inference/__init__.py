"""Inference that knows no particular model. See docs/markov-chains.md."""

from bayescore.inference._chain import (
    BestPath,
    Filtered,
    Smoothed,
    chain_log_likelihood,
    forward_backward,
    forward_filter,
    sample_paths,
    viterbi,
)

__all__ = [
    "BestPath",
    "Filtered",
    "Smoothed",
    "chain_log_likelihood",
    "forward_backward",
    "forward_filter",
    "sample_paths",
    "viterbi",
]
