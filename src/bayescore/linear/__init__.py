"""Linear models, generalised linear models and relevance vector machines."""

__all__: list[str] = []
