"""Forecasts many steps ahead from a model on lagged values."""

__all__: list[str] = []
