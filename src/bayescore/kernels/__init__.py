"""Covariance functions. Combine them with ``+`` and ``*``; see docs/kernels.md."""

from bayescore.kernels._base import Kernel
from bayescore.kernels._composite import Product, Sum
from bayescore.kernels._dot import Constant, Linear, Polynomial
from bayescore.kernels._objects import Precomputed, Spectrum
from bayescore.kernels._stationary import RBF, Matern, Periodic, RationalQuadratic

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Precomputed",
    "Product",
    "RationalQuadratic",
    "Spectrum",
    "Sum",
]
