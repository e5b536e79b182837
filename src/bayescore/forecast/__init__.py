"""Forecasts many steps ahead from a model on lagged values."""

from bayescore.forecast._forecast import forecast, sample_paths
from bayescore.forecast._lags import lag_table

__all__ = ["forecast", "lag_table", "sample_paths"]
