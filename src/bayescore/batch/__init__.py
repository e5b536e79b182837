"""Long fits: with a checkpoint, or on a Dask cluster."""

from bayescore.batch._fit import fit

__all__ = ["fit"]
