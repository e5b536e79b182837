"""Classifiers that model each class's rows."""

__all__: list[str] = []
