"""Inference that knows no particular model."""

from bayescore.inference import chain

__all__ = ["chain"]
