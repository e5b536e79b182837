"""Inference that knows no particular model."""

__all__: list[str] = []
